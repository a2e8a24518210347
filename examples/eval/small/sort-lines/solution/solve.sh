sort cities.txt > sorted.txt
