"""Every short story on one key. Random stories can miss a fault that needs four particular steps in order."""

from datetime import timedelta
from itertools import product

import pytest

from colonnade.features import HistoryDroppedError
from tests.promise.player import START, Player, Shape

HOUR = timedelta(hours=1)
OLD, RECENT = START - 2 * HOUR, START - HOUR

# Two steps of one name are a tie, and a step after a newer one is late.
WRITES = {
    "put old": lambda player, key: player.put(player.record(key, OLD)),
    "put recent": lambda player, key: player.put(player.record(key, RECENT)),
    "put now": lambda player, key: player.put(player.record(key, player.clock.now())),
    "redeliver": lambda player, key: player.put(
        (key, {"event": RECENT, "value": -1, "kept": "", "known": None})
    ),
    "update": lambda player, key: player.update(key),
    "delete": lambda player, key: player.delete(key),
    "delete recent": lambda player, key: player.delete(key, RECENT),
}
SHARED = {
    "ingest": lambda player, keys: player.ingest(
        [player.record(key, at) for at in (RECENT, RECENT, OLD) for key in keys]
    ),
    "wait": lambda player, keys: player.wait(3 * HOUR),
    "step back": lambda player, keys: None if player.dropped_before else player.wait(-3 * HOUR),
    "compact": lambda player, keys: player.compact(),
    "reopen": lambda player, keys: player.reopen(),
}
ERASE = {"erase": lambda player, keys: [player.erase(key) for key in keys]}

# With this TTL a recent row lives through four writes, or a write and a wait, and expires on the hour.
SHAPES = {"ttl": Shape(ttl=6), "retention": Shape(retention=2), "both": Shape(ttl=6, retention=2, delay=1)}


def play(shape, arguments, stories):
    """Stories that differ only in their writes share a store and a clock, each on a key of its own."""
    keys = range(len(stories))
    with Player.playing(shape, arguments) as player:
        try:
            for steps in zip(*stories, strict=True):
                if steps[0] in WRITES or steps[0] == "ingest":
                    player.wait(HOUR)
                if steps[0] in WRITES:
                    for key, step in enumerate(steps):
                        WRITES[step](player, key)
                else:
                    (SHARED | ERASE)[steps[0]](player, keys)
                player.note_reads(keys)
            player.check_everything(keys)
        except Exception as error:
            error.add_note(f"the stories, by key: {dict(enumerate(stories))}")
            raise


@pytest.mark.parametrize("shape", SHAPES)
def test_every_story_of_up_to_four_steps_replays(shape, store_locations, full):
    most = (4 if full else 2) - store_locations.is_service
    played = 0
    for length in range(1, most + 1):
        for plot in product([WRITES, *([name] for name in SHARED)], repeat=length):
            stories = list(product(*plot))
            play(SHAPES[shape], store_locations.new_store(), stories)
            played += len(stories)
    assert played == sum((len(WRITES) + len(SHARED)) ** length for length in range(1, most + 1))


@pytest.mark.usefixtures("tiny_storage")
def test_every_shorter_story_replays_alone_in_its_store(store_locations, full):
    """Alone, a key's first change is the table's too, and an erase can leave the table empty."""
    most = 3 if full and not store_locations.is_service else 1
    for length in range(1, most + 1):
        for story in product([*WRITES, *SHARED, *ERASE], repeat=length):
            play(SHAPES["both"], store_locations.new_store(), [story if full else ("put recent", *story)])


def test_a_long_story_replays_through_folds_at_their_real_size(store_arguments, full):
    """At the full count, folded runs merge, and then the merged ones do."""
    keys = range(40)
    with Player.playing(Shape(ttl=6), store_arguments) as player:
        for serial in range(8300 if full else 1100):
            player.wait(timedelta(seconds=20))
            key, late = serial * 7 % len(keys), timedelta(minutes=serial * 13 % 90)
            if serial % 11:
                player.put(player.record(key, player.clock.now() - late))
            else:
                player.delete(key, player.clock.now() - late)
            player.note_reads([key])
        player.check_everything(keys)


@pytest.mark.parametrize(
    "story",
    [
        ("put old", "put now", "wait", "compact"),
        ("delete", "wait", "compact", "put recent"),
    ],
    ids=["dropped history is never answered", "a delete outlives retention"],
)
def test_the_stories_that_retention_can_get_wrong_replay(story, store_arguments):
    """The default run enumerates too few steps to reach these."""
    play(SHAPES["both"], store_arguments, [story])


def test_a_receipt_for_a_dropped_change_is_refused_though_its_time_is_after_the_cutoff(store_arguments):
    """The clock stepped back, so the change that replaced the one it saw is older than the receipt."""
    with Player.playing(Shape(retention=2), store_arguments) as player:
        player.put(player.record(0, player.clock.now()))
        player.wait(timedelta(hours=4))
        player.note_reads([0])
        player.wait(timedelta(hours=-1))
        player.put(player.record(0, player.clock.now()))
        player.wait(timedelta(hours=3))
        player.compact()
        (early,) = player.reads
        assert early.at >= player.dropped_before
        with pytest.raises(HistoryDroppedError):
            player.join([(early.key, early.at, early.answer, early.receipt)], receipts="receipt")
        player.check_everything([0])
