"""What the synthetic callers say. Any phrase may come last, so the words alone do not give a turn's end away."""

from numpy.random import Generator

_OPENINGS = (
    "I would like a table", "we need two rooms", "there is a train", "I can book a taxi", "we are arriving late",
    "the museum is open", "I left my bag", "they serve lunch", "you can pay by card", "my sister is coming",
    "the hotel is full", "I have a ticket", "we could meet there", "it leaves every hour", "parking is free",
    "I need to change it", "that should be fine", "the doctor can see you", "we deliver the order", "I will call again",
)  # fmt: skip
_ADDITIONS = (
    "on Monday morning", "near the station", "for four people", "after seven", "in the centre of town",
    "if that is possible", "with my family", "before the weekend", "by the river", "around noon", "next to the market",
    "for the same price", "on the second floor", "as soon as we can", "under my name", "in the evening",
)  # fmt: skip
_BACKCHANNELS = ("yeah", "okay", "right", "sure", "I see")


def turn_phrases(rng: Generator) -> list[str]:
    additions = rng.choice(_ADDITIONS, rng.choice(4, p=(0.2, 0.4, 0.25, 0.15)), replace=False)
    return [str(rng.choice(_OPENINGS)), *map(str, additions)]


def backchannel(rng: Generator) -> str:
    return str(rng.choice(_BACKCHANNELS))
