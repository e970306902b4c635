from state_runs import watched

FILES = {
    "test_a.py": """
        import chromadb
        settings = chromadb.Settings(anonymized_telemetry=False)
        def memory(): return chromadb.EphemeralClient(settings.model_copy())
        def disk(): return chromadb.PersistentClient("vectors", settings.model_copy())
        def add(client, name, key):
            client.get_or_create_collection(name).add([key], [[1.0, 2.0]], documents=[key])

        def test_seeds(): add(memory(), "seeded", "a")
        def test_leaks_in_memory(): add(memory(), "answers", "a"); add(memory(), "seeded", "b")
        def test_leaks_on_disk(): add(disk(), "notes", "a")
        def test_reads(): assert disk().list_collections()
        def test_victim():
            assert [each.name for each in memory().list_collections()] == ["seeded"]
            assert memory().get_collection("seeded").get()["documents"] == ["a"]
            assert disk().list_collections() == []
    """
}


def test_collections_are_counted_and_put_back(tmp_path):
    run = watched(tmp_path / "seen", FILES)
    in_memory, on_disk = run.of("test_leaks_in_memory"), run.of("test_leaks_on_disk")
    seeded = in_memory["chromadb.EphemeralClient().get_collection('seeded')"]
    assert seeded.before.startswith("1 record") and seeded.after.startswith("2 records")
    assert (
        on_disk["chromadb.PersistentClient('vectors').get_collection('notes')"].after == "1 record"
    )
    assert "vectors/chroma.sqlite3" in on_disk
    assert not any(leak.on_disk for leak in run.of("test_reads").values())
    assert not any("SharedSystemClient" in leak.name for leak in run.leaks)
    assert run.failed == ["test_a.py::test_victim"]

    put_back = "test_a.py::test_victim", [*in_memory.values(), *on_disk.values()]
    undone = watched(tmp_path / "undone", FILES, put_back=put_back)
    assert undone.failed == [], undone.output
