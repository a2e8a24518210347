from collections import Counter


def count_pairs(values: list[int], total: int) -> int:
    """How many pairs of positions i < j have values[i] + values[j] == total."""
    counts = Counter(values)
    ordered = sum(times * counts[total - value] for value, times in counts.items())
    with_itself = counts[total // 2] if total % 2 == 0 else 0
    return (ordered - with_itself) // 2
