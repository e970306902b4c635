from service import producer, snapshot


def test_newest_snapshot_wins():
    producer.publish("1.0")
    producer.publish("1.1")
    assert snapshot.read() == {"release": "1.1", "healthy": True}
