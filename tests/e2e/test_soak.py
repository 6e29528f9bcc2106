from soak import CLIENTS, soak


def test_a_short_soak_breaks_nothing():
    report = soak(seconds=4, seed=0, flags=[])
    assert report["answers equal to the solo run's"] >= CLIENTS
    assert report["prefix_cache_hits_total"] > 0
