def test_an_object_is_read_up_to_a_limit_and_deleted_twice(world):
    blobs = world.backend.blobs
    assert blobs.get("a/b:~@+", most=10) is None
    blobs.put("a/b:~@+", b"12345")
    assert [blobs.get("a/b:~@+", most=most) for most in (3, 10)] == [b"123", b"12345"]
    blobs.delete("a/b:~@+")
    blobs.delete("a/b:~@+")
    assert blobs.get("a/b:~@+", most=10) is None


def test_a_copy_outlives_its_original(world):
    blobs = world.backend.blobs
    assert not blobs.copy("a/b:~@+", "copy")
    blobs.put("a/b:~@+", b"12345")
    assert blobs.copy("a/b:~@+", "copy")
    blobs.delete("a/b:~@+")
    assert blobs.get("copy", most=10) == b"12345"


def test_keys_are_listed_in_order_from_a_cursor(world):
    for key in "cadb":
        world.backend.blobs.put(key, b"x")
    listed = world.backend.blobs.listing(after="a", most=2)
    assert [key for key, _ in listed] == ["b", "c"]
    assert all(abs(world.backend.clock.now() - written) < 30 for _, written in listed)


def test_an_object_is_replaced_by_another_with_its_key(world):
    for data in (b"old", b"new"):
        world.backend.blobs.put("key", data)
    assert world.backend.blobs.get("key", most=10) == b"new"
