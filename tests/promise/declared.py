"""Declares an aggregate from the reference's features."""

import colonnade as cn


def declared(name, table, features, **options):
    functions = {
        name: getattr(cn, function)(*[field] * bool(field), within=within, where=where)
        for name, (function, field, within, where, _) in features.items()
    }
    return cn.Aggregate(name, table, features=functions, **options)
