"""A record takes its own fields, all that it needs, and no others."""

import pytest

import memory


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: memory.Entry(), "Entry needs role, text"),
        (lambda: memory.Entry("person", at="now"), "Entry needs text"),
        (lambda: memory.Lesson("t", "b", titel=1), "Lesson has no field titel"),
        (lambda: memory.Lesson("t", "b").but(titel=1), "Lesson has no field titel"),
        (lambda: memory.Ran(0, "out", "err", "more"), "too many fields"),
        (lambda: memory.Entry("person", "text", role="agent"), "twice"),
    ],
)
def test_a_missing_unknown_or_surplus_field_is_refused(make, message):
    with pytest.raises(TypeError, match=message):
        make()


def test_a_call_that_leaves_out_what_it_has_no_use_for_still_works():
    assert memory.Report({"a": 1}).fields() == {"data": {"a": 1}, "text": "", "status": 0, "marked": ()}
    assert memory.Report(text="Done.").data is None
    assert memory.Ran(0).fields() == {"status": 0, "out": "", "err": ""}
    assert memory.Evidence("a quote").by == "agent"
    assert memory.Command("hello", print).options == ()


def test_a_subclass_has_the_fields_of_its_base_and_then_its_own():
    class Weighed(memory.Entry):
        weight: int = 1

    assert list(Weighed("person", "text", weight=2).fields()) == [*memory.Entry("", "").fields(), "weight"]


def test_what_was_saved_is_restored_only_if_it_is_whole():
    saved = {"role": "person", "text": "Hello.", "exit": 2}
    assert memory.Entry.restored({**saved, "from_a_later_release": 1}) == memory.Entry(**saved)
    assert [memory.Entry.restored(damaged) for damaged in ({"role": "person"}, {**saved, "exit": "2"}, [])] == [
        None
    ] * 3
