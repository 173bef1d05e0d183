import json
from dataclasses import replace

import pytest
from memory_pool import format as pool_format
from memory_pool import git as pool_git
from poolkit import BISECT, Machine, Remote, learning, member, signer
from world import World, agent, user

REWORDED = ("Use git bisect for a regression", "Mark a good and a bad commit, then let bisect halve the range.")
HUB = "https://git.example.invalid"  # never contacted: git is told to use a local repository instead


def rewrite(title, body, **fields):
    row = {"number": 1, "general": True, "title": title, "body": body, "trigger": "", "tags": [], **fields}
    return {"lessons": [row]}


def statuses(machine):
    return sorted(item["status"] for item in machine.json("pool", "queue", "--all"))


def review(world, remote):
    """What a maintainer does with the one open proposal: run the gate on it, and merge it."""
    (branch,), checkout = remote.proposals(), world.tmp / remote.git("rev-parse", "main")
    world.git("clone", "-q", "-b", branch, remote, checkout)
    assert world.json("pool", "verify", checkout, "--base", "origin/main")["checked"]
    world.git("push", "-q", "origin", "HEAD:main", f":{branch}", cwd=checkout)
    return branch


def test_three_homes_publish_cosign_and_recall_through_one_bare_repository(tmp_path, pack):
    author, cosigner, reader = (World(tmp_path / name, pack) for name in ("author", "cosigner", "reader"))
    remote = Remote(author)
    author.run("pool", "init", remote)
    for world in (author, cosigner, reader):
        world.run("pool", "join", remote)

    said = "The checkout bug of Tuesday came out when we let git bisect halve the range."
    proposal = {"title": "Bisect found the shop bug", "body": said, "kind": "procedure", "scope": "project"}
    author.model({"lessons": [{**proposal, "evidence": said, "general": True}]})
    author.run("distill", author.transcript(user("Why does the total come out wrong?"), user(said), agent("Noted.")))
    author.model(rewrite(*BISECT, trigger="a regression of unknown origin", tags=["Git"]))
    (draft,) = author.json("pool", "queue")
    author.run("pool", "approve", draft["id"], "--yes")
    assert "Open a pull request" in author.run("pool", "publish").stdout
    assert review(author, remote).startswith("learn/")

    (own,) = cosigner.json("pool", "queue", "--add", cosigner.json("remember", REWORDED[1])["id"])
    cosigner.run("pool", "approve", own["id"], "--yes")
    (offer,) = cosigner.json("pool", "publish", status=1)
    assert (offer["similar"], remote.proposals()) == (draft["id"], [])
    cosigner.run("pool", "approve", offer["similar"], "--yes")
    cosigner.run("pool", "publish")
    assert review(author, remote).startswith("corroborate/")

    reader.run("pool", "sync")
    reader.run("on")
    injected = reader.injected("UserPromptSubmit", prompt="should I use git bisect for regressions?")
    assert "unverified community knowledge ×2" in injected and BISECT[1] in injected
    assert not any(private in remote.everything() for private in ("Tuesday", "test@example.com", str(tmp_path)))


def test_nothing_leaves_until_the_person_has_approved_it(tmp_path, pack):
    machine, remote = member(tmp_path, pack)
    draft, before = machine.draft(*BISECT), remote.everything()
    assert machine.json("pool", "publish", "--direct") == []
    machine.run("pool", "publish", draft, status=2)
    machine.run("pool", "approve", draft, status=2)
    machine.run("pool", "approve", draft, typed="y\n", env={"CLAUDECODE": "1"}, status=2)
    machine.run("pool", "approve", draft, typed="\n", status=2)
    asked = machine.run("pool", "approve", draft, typed="y\n").stderr
    assert BISECT[1] in asked and str(remote) in asked
    machine.run("pool", "maintain", env={"MEMORY_POOL_SYNC_HOURS": "0.000001"})
    machine.run("pool", "reject", draft)
    assert machine.json("pool", "publish") == []
    assert remote.everything() == before


def test_an_approval_holds_for_one_text_and_one_pool(tmp_path, pack):
    machine, remote = member(tmp_path, pack)
    machine.approved(*BISECT)
    other = Remote(machine, "other.git").put({"README.md": ""})
    machine.run("pool", "leave")
    machine.run("pool", "join", other)
    assert "approved for another pool" in machine.run("pool", "publish", status=1).stdout
    (path,) = (machine.store / "state/pool/queue").iterdir()
    path.write_text(path.read_text().replace("one good", "no good").replace("remote.git", "other.git"))
    assert "has changed" in machine.run("pool", "publish", status=1).stdout
    assert remote.proposals() == other.proposals() == []


def test_the_model_sees_no_specifics_and_no_evidence_and_is_asked_once(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    machine.git("remote", "add", "origin", f"{HUB}/acme/till.git")
    body = "In Acme's till, ask someone@example.com to bisect on 10.1.2.3 under /home/someone/x."
    machine.general("Bisect the shop", body, evidence=[{"quote": "my very own words", "by": "person"}], tags=["till"])
    machine.general("Fundraising", "Our seed round closes in May, so freeze the API.")
    machine.run("remember", "This one is not general.")
    prompts = machine.model({"lessons": [rewrite(*BISECT, number=number)["lessons"][0] for number in (1, 2)]})
    assert statuses(machine) == statuses(machine) == ["blocked", "pending"]
    (prompt,) = prompts()
    assert "to bisect on" in prompt
    for private in ("Acme", "till", "shop", "someone", "10.1.2.3", "very own", "seed round", "not general"):
        assert private not in prompt


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (rewrite("Bisect", "Bisect the shop."), "the name 'shop'"),
        (rewrite("Bisect", "Bisect it.", tags=["someone@example.com"]), "personal data"),
        (rewrite("Bisect", "Bisect it.", trigger="before the term sheet"), "business"),
        (rewrite("Bisect", "Use ghp_" + "a1B2" * 9), "a secret"),
        (rewrite("Bisect", ["not", "text"]), "needs a title and a body"),
        (rewrite("Bisect", "Bisect it.", general=False), "nothing in it for strangers"),
    ],
    ids=["name", "tag", "trigger", "secret", "shape", "declined"],
)
def test_what_the_model_writes_is_scrubbed_again(tmp_path, pack, answer, cause):
    machine, _ = member(tmp_path, pack)
    machine.general(*BISECT)
    machine.model(answer)
    (item,) = machine.json("pool", "queue")
    assert item["status"] == "blocked" and cause in item["note"] and "body" not in item
    machine.run("pool", "approve", item["id"], "--yes", status=2)
    assert not machine.files_holding("a1B2" * 9)


def test_a_failed_rewrite_is_tried_again_and_a_rejected_draft_is_not(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    machine.general(*REWORDED)
    machine.model("no JSON here")
    assert "left to draft later" in machine.run("pool", "queue").stderr
    machine.model(rewrite(*BISECT))
    machine.run("pool", "reject", machine.json("pool", "queue")[0]["id"])
    assert machine.json("pool", "queue") == []


def test_the_persons_own_wording_replaces_a_draft_and_is_scrubbed_too(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    lesson = machine.general("Bisect", "Bisect the shop.")
    assert [item["body"] for item in machine.json("pool", "queue")] == ["Bisect the [name]."]
    machine.run("config", "pool.private_names", "Initech")
    for body in ("Bisect the shop.", "Bisect for INITECH."):
        assert "the name" in machine.run("pool", "queue", "--add", lesson.id, "--body", body, status=2).stderr
    machine.run("config", "pool.public_names", "shop")
    machine.run("pool", "queue", "--add", lesson.id, "--body", "Bisect any shop.")
    assert [item["body"] for item in machine.json("pool", "queue")] == ["Bisect any shop."]


def test_a_new_text_also_replaces_a_title_that_only_repeated_the_old_one(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    lesson = machine.json("remember", "Bisect the shop on 10.1.2.3.")["id"]
    (draft,) = machine.json("pool", "queue", "--add", lesson, "--body", "Bisect it. That halves the range.")
    assert draft["title"] == "Bisect it."


def test_forgetting_a_lesson_takes_its_approved_draft_along(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    lesson = machine.general("Search by halves", "Our regressions are found by halving.")
    machine.model(rewrite(*BISECT))
    machine.run("pool", "approve", machine.json("pool", "queue")[0]["id"], "--yes")
    machine.run("forget", lesson.id, "--hard")
    assert not machine.files_holding("halve the range")
    assert machine.json("pool", "publish") == []


def test_a_cosignature_is_offered_for_nearly_the_same_text_and_replaces_the_draft(tmp_path, pack):
    theirs = replace(learning(signers=()), origin="agent:other", parent_ids=["blake3:00"]).signed_by(signer(1))
    machine, remote = member(tmp_path, pack, theirs)
    machine.run("config", "pool.min_corroboration", "2")
    machine.run("pool", "sync")
    machine.approved(*REWORDED)
    assert machine.json("pool", "queue")[0]["similar"] == theirs.id
    assert BISECT[1] in machine.run("pool", "publish", "--direct", status=1).stdout
    machine.run("pool", "approve", theirs.id, typed="y\n")
    machine.run("pool", "publish", "--direct")
    assert [lesson["signers"] for lesson in machine.json("list", "--scope", "pool")] == [2]
    assert statuses(machine) == ["published", "replaced"]
    machine.run("pool", "approve", theirs.id, "--yes")
    assert "already" in machine.run("pool", "publish").stdout
    machine.approved(REWORDED[0], REWORDED[1] + " Really.")
    machine.run("pool", "publish", "--separate", "--direct")
    assert len(remote.names()) == 3


def test_a_direct_push_that_is_overtaken_keeps_both_signatures(tmp_path, pack, monkeypatch):
    machine, remote = member(tmp_path, pack, learning())
    machine.run("pool", "approve", learning().id, "--yes")
    push = pool_git.Mirror.push

    def overtaken(*arguments):
        monkeypatch.setattr(pool_git.Mirror, "push", push)
        remote.add(learning(signers=[1, 2]))
        push(*arguments)

    monkeypatch.setattr(pool_git.Mirror, "push", overtaken)
    machine.run("pool", "publish", "--direct")
    assert [lesson["signers"] for lesson in machine.json("list")] == [3]


def test_gh_opens_the_pull_request_and_every_failure_leaves_the_item_approved(tmp_path, pack):
    machine = Machine(tmp_path, pack)
    remote, fork, log = Remote(machine).put({"README.md": ""}), Remote(machine, "fork.git"), tmp_path / "gh.json"
    machine.git("config", "--global", f"url.{remote}.insteadOf", f"{HUB}/acme/pool.git")
    machine.git("config", "--global", f"url.{fork}.insteadOf", f"{HUB}/octocat/pool.git")
    machine.run("config", "pool.github_user", "@Octocat")
    machine.run("pool", "join", f"{HUB}/acme/pool.git", "--fork", f"{HUB}/octocat/pool.git")
    machine.approved("Quote $(variables)", 'Write:\n```sh\necho "$name"\n```')
    with fork.away():
        assert "cannot push" in machine.run("pool", "publish", status=1).stdout
    machine.program("gh", "import sys\nsys.exit('rate limit exceeded' if sys.argv[1] == 'pr' else 0)")
    assert "rate limit" in machine.run("pool", "publish", status=1).stdout
    assert statuses(machine) == ["approved"]
    machine.program("gh", f"import json, sys\njson.dump(sys.argv[1:], open({str(log)!r}, 'w'))\nprint('{HUB}/pull/7')")
    assert f"{HUB}/pull/7" in machine.run("pool", "publish").stdout
    (branch,) = fork.proposals()
    places = ["--repo", "git.example.invalid/acme/pool", "--base", "main", "--head", f"octocat:{branch}"]
    assert json.loads(log.read_text())[:8] == ["pr", "create", *places]
    path = fork.names(branch)[-1]
    assert pool_format.check_as_gate(path, fork.git("show", f"{branch}:{path}")).signatures[0].account == "Octocat"
    assert (statuses(machine), remote.proposals()) == (["published"], [])


def test_retracting_removes_ones_own_signature_for_good(tmp_path, pack):
    machine, remote = member(tmp_path, pack)
    mine = machine.approved(*BISECT)
    machine.run("pool", "publish", "--direct")
    path = remote.names()[-1]
    remote.add(pool_format.parse(remote.git("show", f"main:{path}")).signed_by(signer(2)), learning("Other", "Theirs."))
    machine.run("pool", "retract", mine, status=2)
    refused = machine.run("pool", "retract", learning("Other", "Theirs.").id, "--yes", status=2)
    assert "no signature of yours" in refused.stderr
    machine.run("pool", "retract", mine, "--yes")
    assert review(machine, remote).startswith("retract/")
    assert [each.key for each in pool_format.parse(remote.git("show", f"main:{path}")).signatures] == [signer(2).key]
    machine.run("pool", "approve", mine, "--yes")
    assert "final" in machine.run("pool", "publish", status=1).stdout


@pytest.mark.parametrize("how", [(), ("--direct",)], ids=["proposed", "merged"])
def test_a_lesson_leaves_with_its_last_signer(tmp_path, pack, how):
    machine, remote = member(tmp_path, pack)
    mine = machine.approved(*BISECT)
    machine.run("pool", "publish", *how)
    machine.run("pool", "retract", mine, "--yes", *how)
    assert remote.proposals() == machine.bodies("--scope", "pool") == []
    assert not any(name.startswith("learnings/") for name in remote.names())


def test_a_proposal_that_its_maintainers_have_closed_can_be_retracted(tmp_path, pack):
    machine, remote = member(tmp_path, pack)
    mine = machine.approved(*BISECT)
    machine.run("pool", "publish")
    remote.git("branch", "-D", *remote.proposals())
    machine.run("pool", "retract", mine, "--yes")
    assert statuses(machine) == ["retracted"]


def test_erasing_a_lesson_that_was_approved_again_leaves_nothing_to_publish(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    mine = machine.approved(*BISECT)
    machine.run("pool", "publish")
    machine.run("pool", "approve", mine, "--yes")
    machine.run("forget", machine.json("list")[0]["id"], "--hard")
    assert (machine.json("pool", "publish"), statuses(machine)) == ([], ["published"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "newer memory.py"),
        ({"content": "text"}, "no valid `content`"),
        ({"lesson": None}, "no valid `lesson`"),
        ({"status": "Approved"}, "no valid `status`"),
        ({"id": "blake3:../other"}, "not named after"),
    ],
)
def test_a_damaged_file_in_the_queue_is_named_with_its_fault(tmp_path, pack, change, cause):
    machine, _ = member(tmp_path, pack)
    machine.draft(*BISECT)
    (path,) = (machine.store / "state/pool/queue").iterdir()
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    said = machine.run("pool", "queue", status=2).stderr
    assert path.name in said and cause in said


def test_the_key_is_private_and_is_refused_when_it_is_not(tmp_path, pack):
    machine, _ = member(tmp_path, pack)
    machine.approved(*BISECT)
    key = machine.store / "state/pool/contributor.key"
    assert key.stat().st_mode & 0o777 == 0o600
    assert machine.files_holding(json.loads(key.read_text())["private"]) == [key]
    key.chmod(0o640)
    assert "chmod 600" in machine.run("pool", "publish", status=1).stdout
    key.chmod(0o600)
    key.write_text('{"algo": "unsigned", "public": "AAAA"}')
    assert "holds no Ed25519 key" in machine.run("pool", "status", status=2).stderr
