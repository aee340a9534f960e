"""Hosts that share images and layers through an S3 server, which checks their signatures."""

import http.server
import json
import shutil
import subprocess
import sys
import threading

import pytest

from harness import Cloche, eventually, share_image
from registries import Registries

ENDPOINT = "http://127.0.0.1:9000"
CONNECT = f"""
import boto3, json, sys
def connect(service):
    return boto3.client(service, "eu-west-1", endpoint_url="{ENDPOINT}")
"""
SET_UP = """
iam = connect("iam")
iam.create_user(UserName="host")
rule = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
iam.put_user_policy(UserName="host", PolicyName="all", PolicyDocument=json.dumps(rule))
place = {"LocationConstraint": "eu-west-1"}
connect("s3").create_bucket(Bucket="shared", CreateBucketConfiguration=place)
key = iam.create_access_key(UserName="host")["AccessKey"]
print(json.dumps([key["AccessKeyId"], key["SecretAccessKey"]]))
"""
# Changes the layer's content. With an argument, it corrects the checksum in the manifest too.
DAMAGE = """
import hashlib
s3 = connect("s3")
[name] = [o["Key"] for o in s3.list_objects(Bucket="shared")["Contents"] if "/layer/" in o["Key"]]
manifest = s3.get_object(Bucket="shared", Key=name)["Body"].read()
checksum = manifest.split()[1]
if sys.argv[1:]:
    forged = hashlib.sha256(b"poison").hexdigest().encode()
    s3.put_object(Bucket="shared", Key=name, Body=manifest.replace(checksum, forged))
    checksum = forged
s3.put_object(Bucket="shared", Key=f"cloche/v1/parts/{checksum.decode()}", Body=b"poison")
"""
RUN = "run", "import tool; print(tool.version)", "-ptool", "--no-validation", "--cold", "-t200"


class Bucket:
    def __init__(self, internet):
        self.internet = internet
        self.keys = "any", "any"
        self.keys = json.loads(self.script(SET_UP))

    def variables(self):
        return {"AWS_ACCESS_KEY_ID": self.keys[0], "AWS_SECRET_ACCESS_KEY": self.keys[1]}

    def script(self, code, *args):
        variables = [f"{name}={value}" for name, value in self.variables().items()]
        prefix = *self.internet.prefix("/"), *variables
        return subprocess.check_output([*prefix, sys.executable, "-c", CONNECT + code, *args])

    def host(self, cloche, **changes):
        settings = {"BUCKET": "shared", "REGION": "eu-west-1", "ENDPOINT": ENDPOINT}
        settings["SIGNING_KEY"] = "the operator's own key"
        variables = {f"CLOCHE_S3_{name}": value for name, value in settings.items()}
        return self.internet.host(cloche, **variables | self.variables() | changes)


@pytest.fixture(scope="module")
def bucket(internet, warm):
    """It has the default image and one layer."""
    log = internet.folder / "s3.log"
    command = [*internet.prefix("/"), "INITIAL_NO_AUTH_ACTION_COUNT=4", sys.executable]
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "-m", "moto.server", "-p9000"], stderr=file) as server,
    ):
        try:
            eventually(lambda: "Running on" in log.read_text() or server.poll() is not None)
            made = Bucket(internet)
            Registries(internet.site).wheel("tool")
            share_image(warm, internet.folder / "cache")
            first = made.host(Cloche(internet.folder / "cache", internet.folder))(*RUN)
            assert (first.stdout, first.stderr.count(b"through S3")) == (b"1.0\n", 2), first.stderr
            yield made
        finally:
            server.kill()


@pytest.fixture
def fresh(internet, bucket):
    """The first host, which has forgotten its layer, and any trouble with the bucket."""
    for kind in "layer", "pins":
        shutil.rmtree(internet.folder / "cache/v1" / kind)
    shutil.rmtree(internet.folder / "cache/v1/facts")
    return Cloche(internet.folder / "cache", internet.folder)


def test_an_empty_cache_is_filled_without_an_installer(internet, bucket, folder):
    internet.forget()
    run = bucket.host(Cloche(folder / "cache", folder))(*RUN)
    assert (run.stdout, run.stderr.count(b"from S3")) == (b"1.0\n", 2), run.stderr
    assert b"install" not in run.stderr
    assert internet.seen("dns") == []


@pytest.mark.parametrize(
    ("arguments", "complaint"), [((), b"is damaged"), (("forge",), b"is not signed")]
)
def test_a_changed_object_is_rejected(bucket, fresh, arguments, complaint):
    bucket.script(DAMAGE, *arguments)
    run = bucket.host(fresh)(*RUN)
    assert run.stdout == b"1.0\n"
    assert complaint in run.stderr
    assert b"installing tool==1.0" in run.stderr


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"CLOCHE_S3_ENDPOINT": "http://127.0.0.1:9"}, b"connect"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, b"check the bucket and its credentials"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_only_a_warning(bucket, fresh, changes, complaint):
    run = bucket.host(fresh, **changes)(*RUN)
    assert run.stdout == b"1.0\n"
    assert complaint in run.stderr
    assert b"not-the-secret" not in run.stderr


def test_a_redirect_to_another_region_is_no_success(fresh):
    class Moved(http.server.BaseHTTPRequestHandler):
        def do_GET(self):  # As Amazon answers: with no Location.
            self.send_response(301)
            self.end_headers()
            self.wfile.write(b"<Error><Code>PermanentRedirect</Code></Error>")

        do_PUT = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Moved) as moved:
        threading.Thread(target=moved.serve_forever, daemon=True).start()
        settings = {"BUCKET": "b", "ENDPOINT": f"http://127.0.0.1:{moved.server_port}"}
        settings["SIGNING_KEY"] = "the operator's own key"
        env = {f"CLOCHE_S3_{name}": value for name, value in settings.items()}
        run = fresh.but(env=env | {"no_proxy": "*"})("run", "-lsh", "echo well", "--cold")
        moved.shutdown()
    assert run.stdout == b"well\n"
    assert b"status 301; set s3_region" in run.stderr
    assert b"s3_signing_key" not in run.stderr
