"""One small table for the engines' tests. The command line loads this as a definitions file."""

from datetime import datetime, timedelta

from colonnade import Contract, Table


class Account(Contract):
    user: int
    seen_at: datetime
    balance: int


accounts = Table("accounts", Account, key="user", event_time="seen_at", ttl=timedelta(days=30))


def account(user, balance, clock):
    return {"user": user, "seen_at": clock.now(), "balance": balance}


def balances(store, users):
    return [row and row.balance for row in store.get_many(accounts, users)]
