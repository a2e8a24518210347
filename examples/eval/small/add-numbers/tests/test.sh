test "$(xargs < answer.txt)" = "217"
