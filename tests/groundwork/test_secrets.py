"""The scrubber, in both directions. Every secret here is made up, and built from parts so that no scanner trips."""

import json
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from world import agent, edit, shell, user

from memory import MASK, scrub

RANDOM = "Zq8" + "vT3xLm9Rb2Kd7Wn4Yc6Hs1Jf5Gp0Ue8Ao3Xi"
HEX = "9f2c" + "41d07be85a63c1f4e92d70ab356c"
PASSWORD = "hunter" + "2Blue"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxMjMifQ." + RANDOM
PEM_BODY = "MIIEvQ" + RANDOM + RANDOM
BEGIN, END = "-----BEGIN RSA " + "PRIVATE KEY-----", "-----END RSA " + "PRIVATE KEY-----"

KEYS = [
    *(
        prefix + RANDOM
        for prefix in """sk- sk-ant-api03- sk-proj- sk-or-v1- sk_live_ rk_live_ sk_test_ ghp_ gho_ ghs_ github_pat_
        glpat- xoxb- xapp- AIza ya29. GOCSPX- npm_ hf_ gsk_ whsec_ shpat_ dop_v1_ xai- pypi-Ag hvs. AGE-SECRET-KEY-
        pplx- r8_ sbp_ lin_api_ ntn_ dckr_pat_ tskey-auth- nvapi- sntrys_ glsa_ tvly- ATATT3""".split()
    ),
    "AKIA" + "IOSFODNN7EXAMPLE",
    "SG." + RANDOM[:22] + "." + RANDOM,
    JWT,
]

# Each holds {} where the secret stands.
PLACES = [
    "DB_PASSWORD={}",
    "export PGPASSWORD='{}' && psql",
    'MYSQL_PWD="{}" mysql shop',
    "DB_PASS={} make migrate",
    "PASS={} ./deploy.sh",
    "SECRET_KEY_BASE={}",
    "STRIPE_KEY={}",
    "GITHUB_TOKEN_CI={}",
    "DB_PASSWORD_STAGING={}",
    "API_KEYS={}",
    "aws_secret_access_key = {}",
    "aws configure set aws_secret_access_key {}",
    "ENV DB_PASSWORD {}",
    "password: {}",
    "  client_secret: '{}'",
    'password             = "{}"',
    '{{"password": "{}", "user": "shop"}}',
    '{{"apiKey":"{}"}}',
    '{{"dbPass": "{}"}}',
    '{{\\"password\\": \\"{}\\"}}',
    "{{'api_key': '{}'}}",
    'config["password"] = "{}"',
    'password: str = "{}"',
    'password = b"{}"',
    "connect(user='shop', password='{}')",
    'db_auth = Auth(password="{}")',
    ":password => '{}',",
    'token := "{}"',
    "<password>{}</password>",
    "- name: DB_PASSWORD\n  value: {}",
    "**Password:** {}",
    "spring.datasource.password={}",
    "//registry.example.com/:_authToken={}",
    "Server=db;User Id=sa;Pwd={};Encrypt=true",
    "machine example.com login shop password {}",
    "CREATE USER shop WITH PASSWORD '{}';",
    "CREATE USER shop IDENTIFIED BY '{}';",
    "psql --password={} shop",
    "deploy --password {} --yes",
    'deploy --api-key "{}"',
    "vault login --token {}",
    "keytool -list -storepass {} -keystore shop.jks",
    "consul members -token {}",
    "Connect-Shop -Password '{}'",
    "Password - {}",
    "| **API key** | `{}` | staging |",
    "mysql -u root -p{} shop",
    "sshpass -p {} ssh shop",
    "docker login -u shop -p {} registry.example.com",
    "redis-cli -h db -a {} ping",
    "curl -u shop:{} https://example.com",
    "postgres://shop:{}@db.example.com:5432/shop",
    "redis://:{}@cache:6379",
    "https://example.com/hook?token={}&page=2",
    "curl -H 'Authorization: Bearer {}' https://example.com",
    "Authorization: Basic {}",
    '{{"Authorization": "Token {}"}}',
    "curl -H 'X-Api-Key: {}' https://example.com",
    "PRIVATE-TOKEN: {}",
    "The staging password is {}.",
    "my api key is `{}`, keep it safe",
    "The password for the staging database is {} and it never changes.",
    "数据库密码是 {}",
]

HARMLESS = [
    "Fixed in 3f786850e387550fdab836ed7e6dc881de23001b, see also a94a8fe.",
    "Session 9a7281bf-274a-4aee-b69a-b9621a77f270 began on 2026-03-14T09:26:53Z.",
    "git checkout task-implement-login-form",
    "npm_config_registry and hf_hub_download and sk-learn-classification-examples",
    "git checkout task-internationalization-of-labels risk-assessment-documentation",
    "The class sk-toggleable__label-arrow comes from scikit-learn.",
    "token = lexer.next()",
    "token = self.tokens[0]",
    "token = stream.read(1)",
    "token:=lexer.Next()",
    "password = getpass()",
    "password = os.environ['DB_PASSWORD']",
    "api_key = settings.API_KEY",
    "def login(user: str, password: str) -> Token:",
    "def login(password: Optional[str] = None, token: SecretStr = None):",
    "connect(user=user, password=password)",
    '{"password": password, "token": access_token}',
    "BasicAuth{Username: username, Password: raw.Token}",
    'authorization = self.headers.get("authorization")',
    "authorization = authorization.split()",
    "proxy_auth = base64.b64encode(pair)",
    'user_pass = (name + ":" + word).encode()',
    "fds_to_pass = [listener.fileno(), alive]",
    "if token == expected_value:",
    "max_tokens = 100000",
    "MAX_TOKENS=100000",
    "next_token: 1234",
    "DB_PASSWORD=$DB_PASSWORD",
    "DB_PASSWORD=${DB_PASSWORD:-}",
    "DB_PASSWORD=<your password>",
    "API_KEY=your-api-key-here",
    "token: ${{ secrets.GITHUB_TOKEN }}",
    "password: {{ vault_password }}",
    "PASSWORD_FILE=/run/secrets/db",
    "GOOGLE_APPLICATION_CREDENTIALS=/home/dev/keys/shop-2026.json",
    "private_key: ~/.ssh/id_ed25519",
    "export TOKEN=$(gh auth token)",
    'sync --source-token "$SOURCE_TOKEN" --target-token ...',
    "docker login --password-stdin",
    "Give the --username and --password options.",
    "gh auth login -p ssh",
    "https://example.com:8443/a@b and git@github.com:shop/api.git",
    "postgres://shop:${DB_PASSWORD}@db/shop",
    "socks5://<username>:<password>@proxy",
    "Authorization: Bearer $TOKEN",
    "Use a bearer token in the Authorization header.",
    "SyntaxError: Unexpected token: punctuation",
    "remote: Invalid username or password: authentication failed",
    "Password: must be at least 12 characters",
    "Never log the password: it ends up in the report.",
    "The token is valid for 3600 seconds.",
    "The token is base64-encoded, and the secret is 32-byte random data.",
    "Hash the password to sha256 first.",
    "The first pass: tokenise. The tests pass: 12 of 12.",
    "--- PASS: TestLogin (0.01s)",
    "PWD=/home/dev/shop OLDPWD=/home/dev",
    "fetch(url, {credentials: 'same-origin'})",
    "PRIMARY_KEY=customer_id CACHE_KEY=users SORT_KEY=created_at",
    "USE_AUTH=enabled",
    "BASE=3f786850e387550fdab836ed7e6dc881de23001b SHEET_ID=" + RANDOM,
    "SUITE=TestOAuth2LoginWithExpiredSession RUN=01JGX5T8ZK3M9QW2E7R4V6B8NC",
    "TEST=TestV2APIReturns404ForUnknownUser MIGRATION=20240101120000AddUsersTable",
    "echo -n $SECRET | sha256sum",
    "password -> argon2id hash, private key — secp256k1",
    "| token | varchar255 |",
    "Go takes -token from the environment.",
    "| Token | 3600 seconds | Password - see the vault",
    "ffmpeg -i a.mov -pass 1 && openssl rsa -passin env:SHOP",
    "The file starts with " + BEGIN + " and must have mode 600.",
    "Wrap text in `<private>` tags to keep it out. Then go on.",
    "integrity sha512-" + RANDOM,
    "验证用户身份失败",
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:10])
def test_a_provider_key_is_masked_and_the_sentence_stays(key):
    assert scrub(f"Deploy with {key}, then wait.") == f"Deploy with {MASK}, then wait."


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_masked_by_where_it_stands(place):
    for secret in (PASSWORD + "xyz", RANDOM, HEX):
        assert scrub(place.format(secret)) == place.format(MASK)


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("DB_PASSWORD={}", "postgres"),
        ("DB_PASSWORD={}", "secret"),
        ("password={}", "correcthorse"),
        ("password: {}", "swordfish"),
        ('password = "{}"', "correct horse battery staple"),
        ("DB_PASSWORD={}", "p@ss;w0rd&#!"),
        ("DB_PASSWORD={}", "Tr0ub(4dor"),
        ("DB_PASSWORD={}", "Blue.Horse"),
        ("DB_PASSWORD={}", "$2b$12$" + RANDOM),
        ("DB_PASSWORD={}", "pässwörd-9"),
        ("AWS_SECRET_ACCESS_KEY={}", "/" + RANDOM[:20] + "/" + RANDOM[20:]),
        ("postgres://shop:{}@db/shop", "p@ss:w0rd"),
        ("https://{}@github.com/shop/api", RANDOM),
        ("https://hooks.slack.com/services/{}", "T0000/B0000/" + RANDOM),
        ("https://files.example.com/a?sig={}&se=2026", RANDOM),
        ("curl -H 'Cookie: {}' https://example.com", "session=" + RANDOM),
        ('{{"auths": {{"registry": {{"auth": "{}"}}}}}}', RANDOM),
        ("client-key-data: {}", RANDOM + "=="),
        ("TOKEN={} make", RANDOM * 100),
        ("PAYMENTS_SK={} make", RANDOM),
        ('export MAPS="{}"', RANDOM + "=="),
        ("key:\n{}\nThat is all.", f"{BEGIN}\n{PEM_BODY}\n{PEM_BODY}\n{END}"),
        ("It was cut short: {}", f"{BEGIN}\n{PEM_BODY}"),
        ("cat -n gave 1 {}", f"{BEGIN}\n     2\t{PEM_BODY}\n     3\t{END}"),
        ('{{"pem": "{}"}}', f"{BEGIN}\\n{PEM_BODY}\\n{END}"),
    ],
    ids=lambda value: value[:30],
)
def test_an_awkward_secret_is_masked_whole(place, secret):
    assert scrub(place.format(secret)) == place.format(MASK)


def test_nearly_every_random_key_is_masked_under_a_name_that_tells_nothing():
    chance = random.Random(1)
    keys = ["".join(chance.choices(string.ascii_letters + string.digits, k=32)) for _ in range(1000)]
    assert sum(scrub(f"PAYMENTS_SK={key}") == f"PAYMENTS_SK={MASK}" for key in keys) >= 950


@pytest.mark.parametrize("text", HARMLESS)
def test_code_and_prose_are_left_alone(text):
    assert scrub(text) == text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a <private>b</private> c", "a  c"),
        ("a <PRIVATE>b\nb</Private> c", "a  c"),
        ("a <private>b <private>b</private> b</private> c", "a  c"),
        ("a <private>never closed", "a "),
        ("a `<private>b</private>` c", "a `` c"),
    ],
)
def test_private_text_is_dropped(text, kept):
    assert scrub(text) == kept


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from([place.format(RANDOM) for place in PLACES] + HARMLESS + KEYS), max_size=4))
def test_scrubbing_twice_changes_nothing_more(lines):
    """A lesson is scrubbed at every read, and its id must not move."""
    once = scrub("\n".join(lines))
    assert scrub(once) == once


@pytest.mark.parametrize(
    "piece",
    ["sk-", "eyJ", "://a:", "token ", "token=", 'password="', "--token ", "curl ", "mysql ", "a_", "1aAB=", BEGIN],
)
def test_a_long_run_of_near_secrets_is_scrubbed(piece):
    """A pattern that took quadratic time would need minutes for this."""
    assert scrub(f"DB_PASSWORD={PASSWORD}\n" + piece * (100_000 // len(piece))).startswith(f"DB_PASSWORD={MASK}\n")


# Pitfall: secrets
def test_no_secret_reaches_a_file_an_export_or_the_model(world):
    key, hidden = "ghp_" + RANDOM, "my salary is ninety"
    prompts = world.model({"lessons": []})
    transcript = world.transcript(
        user(f"Always deploy from main. DB_PASSWORD={PASSWORD} <private>{hidden}</private>"),
        shell(f"deploy --token {key}", f"error: access denied for postgres://shop:{PASSWORD}@db/shop", status=1),
        shell("deploy --check", f"error: the token was refused: \x1b[1m{key}\x1b[0m", status=1),
        edit(world.repo / f"{key}.txt"),
        agent(f"I used {key} and {JWT}."),
    )
    with transcript.open("a") as file:  # a call with no result yet waits in the receipt
        call = {"type": "tool_use", "id": "open", "name": "Bash", "input": {"command": f"deploy --token {key}"}}
        print(json.dumps({"type": "assistant", "sessionId": "s", "message": {"content": [call]}}), file=file)
    world.commit({"a.txt": "a"}, f"Rotate the key\n\nThe old one, {key}, had leaked because it was in a log.")
    world.hook("UserPromptSubmit", prompt=f"use {key}", transcript_path=transcript)
    world.hook("SessionEnd", transcript_path=transcript)
    world.settle()
    saved = world.run("remember", f"Staging needs DB_PASSWORD={PASSWORD}", "--tag", key, "--command", f"deploy {key}")
    world.run("import", "-", stdin=json.dumps({"title": key, "body": JWT, "ref": key, "evidence": [{"quote": key}]}))
    world.run("hook", "claude", stdin=f'{{"prompt": "{key}"')
    refused = world.run("config", "distill.command", f"llm --key {key}", status=2)

    exported = world.run("export").stdout
    assert f"Staging needs DB_PASSWORD={MASK}" in exported
    assert "masked" in saved.stderr
    assert "Always deploy from main" in prompts()[0]
    for secret in (RANDOM, PASSWORD, hidden):
        assert world.files_holding(secret) == []
        assert secret not in exported + saved.stdout + refused.stderr + "".join(prompts())


def test_a_secret_typed_into_a_lesson_by_hand_is_not_indexed_or_recalled(world):
    path = world.store / "lessons" / "staging.md"
    path.parent.mkdir(parents=True)
    path.write_text(f"Always reach staging with DB_PASSWORD={PASSWORD}\n")
    assert f"DB_PASSWORD={MASK}" in world.run("recall").stdout
    assert world.files_holding(PASSWORD) == [path]


def test_a_private_key_is_masked_before_a_long_message_is_cut(world):
    world.learn(user("word " * 780 + f"\n{BEGIN}\n" + f"{PEM_BODY}\n" * 100 + END + "\nIs it valid?"))
    assert world.files_holding("Is it valid?")
    assert world.files_holding(RANDOM) == []


@pytest.mark.parametrize(
    "place",
    [
        "export API_KEY_OPENAI={}", "JWT_SECRET_CURRENT='{}'", "GITHUB_PAT={}", "stripeApiKeyLive: {}",
        "DB_PASSWORD_READ_ONLY={}", "OPENAI_KEY_2={}", "echo {} | docker login -u ci --password-stdin",
        "printf '%s' \"{}\" | gh auth login --with-token", "echo -n {} | wrangler secret put API_KEY",
        "registry login --password-stdin <<< {}", "gh secret set DEPLOY --body {}",
        "kubectl create secret generic db --from-literal=pw={}", "npm config set //example.com/:_authToken {}",
        "Here is the API key for staging:\n\n{}", "Das Passwort lautet {}", "Вот пароль от базы: {}",
        "La contraseña: {}", "mot de passe : {}", "비밀번호는 {}", "sqlcmd -U sa -P {}", "mongosh -u bob -p {}",
        "vault login {}", "pw: {}", "here is the key: {}", "login with admin / {}",
        "SMTP_PW={}", "DBPASS={}", "ADMIN_PASSWORD2={}", "DB_PASSWORD ?= {}", "DB_PASSWORD=${{DB_PASSWORD:-{}}}",
        '{{"name":"DB_PASSWORD","value":"{}"}}', "define('DB_PASSWORD', '{}');", 'os.getenv("API_TOKEN", "{}")',
        "echo {} | \\\n  docker login --password-stdin", "docker login --password-stdin <<EOF\n{}\nEOF",
        "Das Passwort für die Datenbank ist {}", "Datenbankpasswort: {}", "**Passwort:** {}", "パスワードは「{}」です",
        "the password on staging is now {}",
    ],
)  # fmt: skip
def test_a_value_beside_a_telling_name_or_fed_to_a_login_is_masked(place):
    assert scrub(place.format("Zq7mT4xKp9Lw2Rb8")) == place.format(MASK)


def test_a_password_given_with_its_source_is_masked_together_with_it():
    assert scrub("openssl enc -pass pass:Zq7mT4xKp9Lw2Rb8 -in a") == f"openssl enc -pass {MASK} -in a"


@pytest.mark.parametrize(
    "text",
    [
        "TOKEN_LIMIT=100000", "SECRET_NAME=prod-db-2024abcd", "API_KEY_FILE=/run/keys/a1b2c3d4e5",
        "PATH=/opt/a1b2c3d4e5",
        "echo $TOKEN | docker login --password-stdin", "echo hello | grep token", "Das Passwort: vergessen",
        "paste the <private key> here", "pattern: a1b2c3d4e5f6", "token_type: bearer", "PASS src/auth2factor.test.ts",
        "BYPASS=always", '["token", "utf8"]', "enclave: node12345", "DB_PASSWORD=${DB_PASSWORD:-$FALLBACK}",
        "--- PASS: TestFetchV2ClosesBodyOnInterruption", "refs/heads/fix-token\n22f35dac11ec5ef02986d4fdce2e6041",
    ],
)  # fmt: skip
def test_what_only_stands_near_such_a_name_is_kept(text):
    assert scrub(text) == text


@pytest.mark.parametrize(
    "tags", ["<private >|</private >", '<Private why="a > b">|</PRIVATE>', "< private hr>|< /private>"]
)
def test_a_private_tag_may_be_loosely_written(tags):
    assert scrub(f"The buyer is {tags.replace('|', 'Bluefinch')}.") == "The buyer is ."
