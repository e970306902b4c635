from service import concepts, graph


def test_links_are_kept_once_and_sorted():
    for target in ("pear", "apple", "pear"):
        graph.link("fruit", target)
    assert graph.targets("fruit") == ["apple", "pear"]


def test_unknown_concept_has_no_links():
    assert graph.targets("unheard of") == []


def test_concept_is_learned_once():
    concepts.learn("tree")
    concepts.learn("tree")
    assert concepts.known().count("tree") == 1
