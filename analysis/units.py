"""What a study's intervals count as independent, in words."""

from collections.abc import Mapping
from typing import Any


def units_sentence(settings: Mapping[str, Any]) -> str:
    """`settings` is the manifest's section `probe`. Return "" where every speaker counts as one."""
    speakers = settings["reported_speakers"]
    units, roles = settings.get("resampled_units", speakers), " and ".join(settings.get("recurring_roles", []))
    if roles and settings["roles_counted_once"]:
        return (
            f"Each recording's {roles} may be the same person, so the intervals count that role once: {units} units "
            "in all. If they are many people, say who in --metadata, or extract with --speaker-scope recording."
        )
    if roles:
        return (
            f"Each recording's {roles} may be the same person, and the intervals do not allow for that. Take the "
            "verdicts as holding for these voices only, or say who is who in --metadata."
        )
    if units < speakers:
        return f"Speakers who share their recordings count together, which leaves {units} independent units."
    return ""
