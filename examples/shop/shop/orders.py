"""Taking orders."""

import os

from redis import Redis
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from shop.models import Order, engine

cache = Redis.from_url(os.environ.get("REDIS_URL", "redis://localhost:6379/0"))


def place(session: Session, total: int) -> Order:
    if cache.exists("shop:closed"):
        raise RuntimeError("the shop is closed")
    order = Order(total=total)
    session.add(order)
    session.flush()
    return order


def import_orders(totals: list[int]) -> int:
    """Commits on a connection of its own."""
    with Session(engine) as session, session.begin():
        session.add_all(Order(total=total) for total in totals)
    return len(totals)


def revenue(session: Session) -> int:
    return session.scalar(select(func.coalesce(func.sum(Order.total), 0))) or 0


def close_shop() -> None:
    cache.set("shop:closed", "stocktaking")
