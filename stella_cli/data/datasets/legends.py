"""What the label codes of the public data sets stand for."""


def _legend(text: str) -> dict[int, str]:
    return {int(code): label for code, label in (entry.strip().split(" ", 1) for entry in text.split(","))}


USC_HAD = _legend(
    "1 walking forward, 2 walking left, 3 walking right, 4 walking upstairs, 5 walking downstairs, 6 running forward, "
    "7 jumping, 8 sitting, 9 standing, 10 sleeping, 11 elevator up, 12 elevator down"
)
MHEALTH = _legend(
    "1 standing, 2 sitting, 3 lying down, 4 walking, 5 climbing stairs, 6 waist bends, 7 arm raises, 8 knee bends, "
    "9 cycling, 10 jogging, 11 running, 12 jumping"
)
PAMAP2 = _legend(
    "1 lying, 2 sitting, 3 standing, 4 walking, 5 running, 6 cycling, 7 nordic walking, 12 ascending stairs, "
    "13 descending stairs, 16 vacuum cleaning, 17 ironing, 24 rope jumping"
)
LOCOMOTION = _legend("0 random movement, 1 standing, 2 walking, 4 sitting, 5 lying")
GESTURES = _legend(
    "406516 open door 1, 404516 close door 1, 406517 open door 2, 404517 close door 2, 406520 open fridge, "
    "404520 close fridge, 406505 open dishwasher, 404505 close dishwasher, 406519 open drawer 1, "
    "404519 close drawer 1, 406511 open drawer 2, 404511 close drawer 2, 406508 open drawer 3, "
    "404508 close drawer 3, 408512 clean table, 407521 drink from cup, 405506 toggle switch"
)
SKODA = _legend(
    "48 write on notepad, 49 open hood, 50 close hood, 51 check front door gaps, 52 open left front door, "
    "53 close left front door, 54 close both left doors, 55 check trunk gaps, 56 open and close trunk, "
    "57 check steering wheel"
)
HHAR = {"bike": "biking", "sit": "sitting", "stand": "standing", "walk": "walking"}
HHAR |= {"stairsup": "walking upstairs", "stairsdown": "walking downstairs"}
