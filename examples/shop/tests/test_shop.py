"""Green in this order. The last two tests leave a row and a key behind."""

import pytest
from shop import orders


def test_an_order_gets_a_number(session):
    assert orders.place(session, 15).id


def test_a_new_shop_has_no_revenue(session):
    assert orders.revenue(session) == 0


def test_orders_can_be_imported():
    assert orders.import_orders([40, 25]) == 2


def test_a_closed_shop_takes_no_orders(session):
    orders.close_shop()
    with pytest.raises(RuntimeError, match="closed"):
        orders.place(session, 15)
