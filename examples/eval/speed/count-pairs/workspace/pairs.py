def count_pairs(values: list[int], total: int) -> int:
    """How many pairs of positions i < j have values[i] + values[j] == total."""
    return sum(a + b == total for i, a in enumerate(values) for b in values[i + 1 :])
