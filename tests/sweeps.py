"""How much of a sweep runs without --slow."""

from hypothesis import settings


def rounds(full):
    """`full` with --slow, else a tenth of it."""
    return full if settings.get_current_profile_name() == "slow" else max(full // 10, 8)


def representatives(cases, most=None):
    """Of one test's cases, a few in which each parameter takes each of its values; no more than `most`."""
    unseen = {case: {(name, id(value)) for name, value in case.callspec.params.items()} for case in cases}
    chosen = []
    while any(unseen.values()) and len(chosen) != most:
        chosen.append(max(cases, key=lambda case: len(unseen[case])))
        unseen = {case: values - unseen[chosen[-1]] for case, values in unseen.items()}
    return chosen
