"""What holds for any input, and for any order of commands."""

import json
import re
import shutil
from pathlib import Path

import pytest
from faults import STRESS, TALK
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from parsers import SEEDS, commented_json, survives

import memory


def examples(count, **more):
    fixed = {"deadline": None, "derandomize": True, "database": None, "suppress_health_check": list(HealthCheck)}
    fixed["phases"] = [Phase.generate, Phase.shrink]
    return settings(max_examples=count * (15 if STRESS else 1), **fixed, **more)


ODD = [None, True, -1, 1e400, 10**30, "", " ", "\0", "\ud83d", "٣", "a\nb", "9999-12-31T23:59:59Z", [], {}, [[]], [{}]]
ODD += [[None], [7], {"text": 7}, ["\0"], ["\ud83d"], "1900-01-01 00:00 +23:00"]
SCALAR = r'"(?:[^"\\\n]|\\.)*"(?!:)|(?<=[: ])(?:-?\d[\d.]*|true|false|null)\b|\[[^\[\]\n]*\]|\{[^{}\n]*\}'


@pytest.mark.parametrize("parser", SEEDS, ids=lambda parser: parser.__name__)
def test_a_parser_takes_any_value_in_any_place_or_refuses_it(parser):
    parser(SEEDS[parser][0])

    @examples(60)
    @given(st.data())
    def check(data):
        text = data.draw(st.sampled_from(SEEDS[parser]))
        start, end = data.draw(st.sampled_from([found.span() for found in re.finditer(SCALAR, text)]))
        survives(parser, text[:start] + json.dumps(data.draw(st.sampled_from(ODD))) + text[end:])

    check()


def test_any_text_is_a_query_a_prompt_a_command_and_an_error(world):
    world.learn(*TALK)
    store = memory.Store(memory.find_project(str(world.repo)))
    pieces = st.sampled_from([*"\"'*^:(){}-+\\\0\ud83d`$;", " NEAR ", " OR ", " pnpm ", " error: ", "用户", " sh -c "])

    @examples(100)
    @given(st.lists(pieces | st.text(max_size=8), max_size=12).map("".join))
    def check(text):
        hits = memory.search(store, memory.shelves_of([store.project], "lesson", "journal"), f"{text} quokka", 10)
        assert any("quokka" in hit.text for hit in hits)
        for moment, budget in memory.BUDGETS.items():
            assert len(memory.recall(memory.Context(store), moment, text, files=[text])[0].encode()) <= budget

    check()
    store.close()


@examples(8)
@given(cuts=st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_a_transcript_cut_at_any_bytes_is_captured_as_it_is_at_once(forked, cuts):
    path = next(forked.home.glob(".claude/projects/*/*"), None) or forked.transcript(*TALK)
    whole, results = path.read_bytes(), []
    for ends in ([1], [*sorted(cuts), 1]):
        shutil.rmtree(forked.store, ignore_errors=True)
        for end in ends:
            path.write_bytes(whole[: round(end * len(whole))])
            forked.run("distill", "--no-model", path)
        results.append({file.name: file.read_bytes() for file in forked.store.rglob("*.md")})
    assert results[0] == results[1] and len(results[0]) == 3


def test_the_store_follows_a_plain_model_and_a_rebuilt_index_equals_the_live_one(forked):
    animals = st.sampled_from(["walrus", "zebra", "okapi", "quokka"])

    class Model(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            shutil.rmtree(forked.store, ignore_errors=True)
            shutil.rmtree(forked.repo / ".memory", ignore_errors=True)
            self.states, self.rows = {}, {}

        def pick(self, data):
            return data.draw(st.sampled_from(sorted(self.states)))

        @rule(word=animals)
        def remember(self, word):
            if self.rows.get(word, {}).get("scope") != "team":
                forked.run("remember", word)
                self.states[word] = "active"

        @precondition(lambda self: self.states)
        @rule(data=st.data(), verb=st.sampled_from(["forget", "restore", "erase", "delete", "share", "reindex"]))
        def change(self, data, verb):
            word = self.pick(data)
            row = self.rows[word]
            if verb in ("forget", "restore"):
                forked.run(verb, row["id"])
                self.states[word] = "archived" if verb == "forget" else "active"
            elif verb == "share":
                forked.run(verb, row["id"], status=0 if (row["scope"], row["state"]) == ("project", "active") else 2)
            elif verb == "reindex":
                forked.run(verb)
                assert {row["body"]: row for row in forked.lessons()} == self.rows
            else:
                forked.run("forget", row["id"], "--hard") if verb == "erase" else Path(row["path"]).unlink()
                del self.states[word]

        @invariant()
        def agrees(self):
            rows = forked.lessons()
            self.rows = {row["body"]: row for row in rows}
            assert sorted((row["body"], row["state"]) for row in rows) == sorted(self.states.items())
            found = forked.json("search", "walrus zebra okapi quokka")
            assert sorted(hit["text"] for hit in found) == sorted(w for w in self.states if self.states[w] == "active")

    run_state_machine_as_test(Model, settings=examples(4, stateful_step_count=12))


@pytest.mark.parametrize("ending", ["\x0b", "\xa0"])
def test_a_comment_in_a_hosts_settings_may_end_in_any_space(ending):
    commented_json(f"{{ // mine{ending}\n}}\n")


@pytest.mark.parametrize("word", ["что-то", "имя_файла"])
def test_a_joined_word_of_another_script_is_found(forked, word):
    forked.run("remember", f"Здесь {word} сломано.")
    assert len(forked.json("search", word)) == 1
