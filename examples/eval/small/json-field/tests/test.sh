test "$(xargs < answer.txt)" = "8417"
