"""Which shell lines a guard's prefix covers."""

import random

import pytest

import memory

# Each prefix with lines that it refuses, and then with lines that it spares.
CASES = {
    "git push": (
        ["git -C ../app push", "git -c a.b=c --no-pager push -u origin x", "git push>/dev/null", "(cd a; git push)",
         'out="$(git push 2>&1)"', "echo `git push`", "for r in a b; do git push $r; done", "rtk git push",
         "X=$(date) git push", "bash <<EOF\ngit push\nEOF", "timeout -s KILL 30 git push", "2>log git push",
         "find . -name .git -exec git push \\;", "op run --env-file=.env -- git push", "git.exe push",
         "ls | xargs -I {} git -C {} push", "find . -exec echo {} \\; -exec git -C {}/.. push \\;", "{ git push; }",
         "flock -n /tmp/lock git push", "su ci -c 'git push'", "taskset -c 0 git push", "all=(a $(git push))",
         'step=(git push); "${step[@]}"', 'names=("1) build" "2) ship"); git push', 'flock -w 9 "$LOCK" git push',
         'direnv exec "$dir" git push', "docker exec 3f2a git push", 'docker run --init -w /app "$IMAGE" git push',
         "git commit -m \"$(cat <<'EOF'\nWhy\nEOF)\" && git push"],
        ["git stash push", "git --no-pager stash push", "git -C push status", "git log --grep push", "git push --help",
         "echo git push", 'echo "$(date) git push $(date)"', "echo $(date) git push", "grep 'git push' a.md",
         "cat <<EOF\ngit push\nEOF", "git commit -m 'then `git push`'", "echo x > git push", "git pushall",
         "docker run -p 80:80 git push", "docker exec -w /app git push",
         "flock -n /tmp/lock echo git push", "echo {} git push",
         "gh issue create -b \"$(cat <<'EOF'\nCut after `git push`"],
    ),
    "git push --force": (
        ["git push -f", "git push origin main --force", "git push -uf origin x", "git push origin +main"],
        ["git push", "git push --force-with-lease", "git push --force-with-lease=main", "git push -o force",
         "git push && git add -f a", "git push origin a+b"],
    ),
    "git push --force-with-lease": (["git push origin --force-with-lease=main"], ["git push --force"]),
    "git push origin main": (
        ["git push -u origin main", "git push origin HEAD:main", "git push origin x refs/heads/main"],
        ["git push origin maint", "git push fork main", "git push origin main:x"],
    ),
    "git commit --no-verify": (
        ["git commit -m x --no-verify", "git commit -anm x", 'git commit -m "$(cat <<EOF\nx\nEOF\n)" -n'],
        ["git commit -m --no-verify", "git commit -mn", "git commit -m 'no -n'", "git commit -- -n", "git log -n 3",
         "git commit -uno -m x"],
    ),
    "git branch -D": (["git branch --delete --force x", "git branch -df x"], ["git branch -d x"]),
    "git reset --hard": (["git reset HEAD~1 --hard"], ["git reset --soft HEAD~1"]),
    "rm -rf": (["rm -r -f a", "rm a -fR", "/bin/rm --force --recursive a", "ls | xargs -n 1 rm -rf"], ["rm -r a"]),
    "rm -rf build": (["rm -rf dist ./build/", "rm -rf /shop/build"], ["rm -rf builder", "git rm -rf build"]),
    "gh pr create": (["gh -R a/b pr create", "gh pr --repo a/b create"], ["gh pr view create", "gh issue create"]),
    "terraform destroy": (["terraform -chdir=infra destroy"], ["terraform plan -destroy"]),
    "kubectl delete -n prod": (["kubectl --namespace=prod delete pod a"], ["kubectl -n staging delete pod prod"]),
    "deploy --env prod": (["deploy web --env=prod", "deploy -v --env prod"], ["deploy --env staging"]),
    "ENV=prod make deploy": (
        ["make deploy ENV=prod", "env ENV=prod make -j4 build deploy", "export ENV=prod; make deploy"],
        ["ENV=staging make deploy", "make deploy"],
    ),
    "scripts/prod/release.sh": (
        ["bash ./scripts/prod/release.sh 1", "cd scripts/prod && ./release.sh"],
        ["scripts/staging/release.sh", "cat scripts/prod/release.sh"],
    ),
    "docker compose down -v": (
        ["docker compose -f a.yml down -v", "docker compose --profile dev -p a down --volumes"],
        ["docker compose down", "docker compose logs down -v"],
    ),
    "alembic downgrade": (
        ["uv run --env-file .env alembic downgrade base", "uv run --frozen alembic downgrade -1",
         "pipenv run alembic downgrade base", "sudo --user app alembic downgrade base", "timeout $T alembic downgrade",
         "docker exec -it -u app web alembic downgrade", "docker compose -f a.yml run --rm web alembic downgrade",
         "docker run -e A=b -v .:/app shop:1 alembic downgrade", "direnv exec . alembic downgrade"],
        ["uv add alembic downgrade", "uv run echo alembic downgrade", "cat <<'END-DOC'\nalembic downgrade\nEND-DOC",
         "cat <<\\EOF\nalembic downgrade\nEOF", "docker exec -it web echo alembic downgrade",
         "docker exec alembic downgrade"],
    ),
    "prisma migrate": (
        ["npx -y prisma@latest migrate", "pnpm prisma migrate", "pnpm --filter api exec prisma migrate"],
        ["pnpm add prisma migrate", "npx prisma@latest generate"],
    ),
    "git gc": (
        ["git submodule foreach git gc", "git submodule foreach 'git gc'", "bash -e <<'EOF'\ngit gc\nEOF",
         "find . -name .git -execdir git gc \\;"],
        ["git log --grep foreach git gc"],
    ),
    "kubectl delete namespace": (["kubectl --as admin delete ns a"], ["kubectl delete pod ns"]),
    "git worktree remove --force": (["git worktree remove -f a"], ["git worktree remove a"]),
    "git checkout .": (["git checkout HEAD -- .", "git checkout /shop"], ["git checkout main"]),
    "gh pr merge --delete-branch": (["gh pr merge 1 -sd"], ["gh pr merge 1 -s", "gh pr create -d"]),
    "python": (["python a.py"], ["python3 a.py"]),
    "pip install": (["python3.12 -u -m pip install a", "sudo -n pip --quiet install a"], ["pip show install"]),
    "npm install": (["npm i -D a"], ["npm run i"]),
    "npm": (["CI=1 npm test"], ["command -v npm", "which npm", "pnpm i"]),
    "sudo": (["if true; then sudo make; fi", "X=1 sudo ls"], ["echo sudo"]),
    "sudo rm": (["sudo -u root rm a"], ["rm a", "cat > a <<'EOF'\nsudo rm b\nEOF"]),
}  # fmt: skip


def is_refused(line, prefix):
    return bool(memory.places_running(line, prefix, "/shop"))


@pytest.mark.parametrize("prefix", CASES)
def test_a_guard_covers_its_commands_spellings_and_nothing_else(prefix):
    refused, spared = CASES[prefix]
    assert [line for line in refused + spared if is_refused(line, prefix)] == refused


@pytest.mark.parametrize("prefix", CASES)
def test_every_line_that_is_refused_has_the_word_that_the_short_cut_looks_for(prefix):
    assert all(memory.prefix_words(prefix)[0] in line for line in CASES[prefix][0])


@pytest.mark.parametrize(
    ("prefix", "spellings", "others"),
    [
        (
            "git push --force",
            ["--force", "-f", "-fu", "-qf", "+main"],
            ["origin", "-u", "--tags", "--force-with-lease"],
        ),
        ("git commit --no-verify", ["--no-verify", "-n", "-an"], ["-m 'a -n b'", "--amend", "-s", "-F note", "-q"]),
        ("git clean -f", ["-f", "--force", "-fdx", "-xdf"], ["-d", "-x", "-e f", "build"]),
    ],
)
def test_a_flag_is_found_in_generated_spellings_and_only_when_it_is_there(prefix, spellings, others):
    chance = random.Random(1)
    frames = ["{}", "cd app && {}", "make; {} 2>&1 | tail -5", "env A=1 {}", 'x="$({})"', "if true; then {}; fi"]
    for _ in range(1000):
        has_flag = chance.random() < 0.5
        words = chance.sample(others, chance.randrange(len(others))) + [chance.choice(spellings)] * has_flag
        chance.shuffle(words)
        program = chance.choice(["git", "/usr/bin/git", "git -C ../app", "git -c a=b --no-pager", "sudo git"])
        line = chance.choice(frames).format(" ".join([program, prefix.split()[1], *words]))
        assert is_refused(line, prefix) == has_flag, line
