test "$(xargs < answer.txt)" = "479001600"
