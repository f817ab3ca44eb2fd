"""A table with no event time, over HTTP."""

import colonnade as cn
from colonnade.server import audit


class Shop(cn.Contract):
    shop: str
    country: str


shops = cn.Table("shops", Shop, key="shop")


def test_each_write_wins_in_its_turn_and_a_repeat_adds_nothing(serve, store):
    client, path = serve(tables=[shops], feature_sets=()), "/tables/shops/rows"
    row = {"shop": "a", "country": "FR"}

    def country():
        return (client.get(f"{path}?shop=a").json()["row"] or {}).get("country")

    assert [client.post(path, json=row).json()["unchanged"] for _ in range(2)] == [0, 1]
    assert client.patch(f"{path}?shop=a", json={"country": "DE"}).json()["rows"] == 1
    assert country() == "DE"
    assert client.delete(f"{path}?shop=a").json()["late"] == 0
    assert country() is None
    assert client.post(path, json=row).json()["late"] == 0
    assert country() == "FR"
    assert client.get("/openapi.json").status_code == client.get("/").status_code == 200
    client.app.flush()
    report = audit(store, tables=[shops])
    assert (report.clean, report.checked) == (True, 3)
