"""All that reads or rewrites pydantic's core schema, or touches its private attributes.

When a class is defined, `model` has `declarations` read its fields from the schema and `safe_defaults`
rewrite that schema. `validators` then makes validators of its parts, and `revalidation` checks what is
unchecked in an instance. `building` goes the other way, from fields to a class.

`tests/contracts/core/test_pydantic.py` pins each thing that this package assumes of pydantic, and fails if
any other module uses those things.
"""
