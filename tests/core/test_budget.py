from whorl.core.budget import Budget, Meter, Spending
from whorl.core.log.spend import Bill
from whorl.core.messages import Usage


def test_a_limit_is_reached_when_all_of_it_is_used():
    budget = Budget(turns=3, cost=0.5)
    assert budget.reached(Spending(turns=2, tokens=10**9, cost=0.49, time=10**9)) is None
    assert budget.reached(Spending(turns=2, cost=0.5)) == Meter("cost", 0.5, 0.5)
    assert str(budget.reached(Spending(turns=3, cost=9))) == "3 of 3 turns"


def test_calls_in_flight_count_but_unserved_calls_and_cache_reads_do_not():
    bill = Bill(calls=5, unserved=2, usage=Usage(input=10, output=5, cache_read=1000), cost=0.25)
    assert Spending.of(bill, in_flight=1) == Spending(turns=4, tokens=15, cost=0.25)
