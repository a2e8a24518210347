test "$(xargs < sorted.txt)" = "Accra Hanoi Lima Oslo" && test "$(grep -c . sorted.txt)" = 4
