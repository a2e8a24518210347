test "$(xargs < answer.txt)" = "4"
