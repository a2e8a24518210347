test "$(xargs < answer.txt)" = "watermelon"
