"""The errors that users are meant to read."""


class UserError(Exception):
    """Something the user can put right. The message says where, what, and what to do."""


class RecordingError(UserError):
    """A fault in one recording, which `--skip-errors` may leave out."""


class DamagedCacheError(UserError):
    """Data recorded as written is missing or fails its checksum."""


class StoppedError(UserError):
    """Work that was under way met a limit, such as a full disk. Unlike a refusal, this keeps what is finished."""
