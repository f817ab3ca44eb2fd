"""The new code of test_rollout.py: a field and a tighter rule, beside what the old model needs."""

from pydantic import Field

import colonnade as cn
from tests.promise.rollout import User, Visit, risk, users  # noqa: F401


class NextUser(User):
    income: float = Field(ge=0)
    age: int | None = None


next_users = cn.Table("users", NextUser, key="user", event_time="seen_at")
next_risk = cn.FeatureSet("next_risk", request=Visit, tables=[next_users])
