"""The old code of test_rollout.py."""

from datetime import datetime

import colonnade as cn


class Visit(cn.Contract):
    user: int


class User(Visit):
    seen_at: datetime
    income: float


users = cn.Table("users", User, key="user", event_time="seen_at")
risk = cn.FeatureSet("risk", request=Visit, tables=[users])
