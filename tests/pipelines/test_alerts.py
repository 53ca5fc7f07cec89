"""A schedule's alerts, from a real Prefect server to a listener on this machine."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import lxml.html
import pytest
from commands import Workplace, wait_until
from prefect import get_client, settings
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Webhook
from prefect.blocks.notifications import SendgridEmail, SlackWebhook
from prefect.client.schemas.filters import LogFilter
from prefect.events.schemas.automations import AutomationCore
from prefect.states import Failed
from prefect_server import separate_server

from attnflow import InputError
from attnflow.infra.prefect_api import read_flow_run
from attnflow.pipelines.orchestration import events, notifications
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import FAILED, Record
from attnflow.pipelines.runs import alerts
from attnflow.pipelines.schedules import managing as schedules
from attnflow.pipelines.schedules import migration, overview
from attnflow.pipelines.schedules.cron import Cron

pytestmark = pytest.mark.slow

CAUSE = 'memory.tmx: no such file, "für" heute.'
# Prefect's own command, with the listener in the place of Slack's and SendGrid's servers.
STAND_INS = """
from apprise.plugins.sendgrid import NotifySendGrid
from apprise.plugins.slack import NotifySlack
from prefect.cli import app

NotifySlack.webhook_url = NotifySendGrid.notify_url = "{url}"
app()
"""


@pytest.fixture
def listener():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.answer(json.loads(body or "{}"))

        def do_GET(self):
            self.answer(
                {key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()}
            )

        def answer(self, message):
            status = server.status
            (server.taken if status == 200 else server.refused).append(message)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"ok")  # as Slack answers

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.taken, server.refused = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def watched(engines, name, listener, **fields):
    block = Webhook(name=name, url=listener.url, **fields).save(name)
    recipe = load_recipe("demo", f"name={name}").document()
    schedule = schedules.deploy(recipe, Cron.of("0 2 29 2 *", "UTC"), engines.home)
    notifications.set_up(schedule, block, ["failed"])
    return schedule, block


def failed_run(schedule):
    with get_client(sync_client=True) as client:
        return client.create_flow_run_from_deployment(schedule.id, state=Failed(message=CAUSE))


def fail(schedule):
    run = failed_run(schedule)
    events.announce_unstarted(run.id, "failed", CAUSE)
    return run


def log_of(run):
    with get_client(sync_client=True) as client:
        entries = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    return "\n".join(each.message for each in entries)


def listed(engines, name):
    return next(each for each in overview.overview(engines.home) if each["name"] == name)


@pytest.mark.parametrize(
    ("name", "fields"),
    [("bare", {}), ("empty", {"form_data": ""}), ("get", {"method": "GET", "params": {"a": "b"}})],
)
def test_a_webhook_with_only_a_url_gets_the_cause(engines, listener, name, fields):
    schedule, _ = watched(engines, name, listener, **fields)
    fail(schedule)
    (message,) = wait_until(lambda: listener.taken, 60)
    assert message["subject"] == f"attnflow {name}: failed" and message["body"].startswith(CAUSE)
    assert fields.get("params", {}).items() <= message.items()


def test_a_shared_server_tells_slack_and_e_mail_the_cause_as_text(engines, listener, tmp_path):
    cause = "a.tsv:3: <!channel> <b>R&D</b>"

    def message_to(name, block):
        recipe = load_recipe("demo", f"name={name}").document()
        schedule = schedules.deploy(recipe, Cron.of("0 2 29 2 *", "UTC"), engines.home)
        block.save(name)
        notifications.set_up(schedule, notifications.find_block(name), ["failed"])
        events.announce_unstarted((run := failed_run(schedule)).id, "failed", cause)
        wait_until(lambda: listener.taken, 60)
        return listener.taken.pop(), f"/runs/flow-run/{run.id}"

    with Workplace(tmp_path) as place:
        server = separate_server(place, ["-c", STAND_INS.format(url=listener.url)])
        with settings.temporary_settings({settings.PREFECT_API_URL: f"{server.address}/api"}):
            slack, slack_link = message_to("slack", SlackWebhook(url="slack://T0AAA/B0BBB/CCC"))
            addresses = {"sender_email": "from@example.com", "to_emails": ["to@example.com"]}
            mail, mail_link = message_to("mail", SendgridEmail(api_key="key", **addresses))

    (attachment,) = slack["attachments"]
    assert attachment["title"] == "attnflow slack: failed" and slack_link in attachment["text"]
    assert "a.tsv:3: " in attachment["text"] and "<!" not in json.dumps(slack)
    assert mail["subject"] == "attnflow mail: failed"
    assert mail["personalizations"][0]["to"] == [{"email": "to@example.com"}]
    page = lxml.html.fromstring(mail["content"][0]["value"])
    assert page.text_content().startswith(cause.replace("<", "\u2039").replace(">", "\u203a"))
    assert mail_link in page.text_content() and page.xpath("//br") and not page.xpath("//b")


def test_a_webhooks_own_message_is_kept_or_else_refused_if_it_has_no_cause(engines, listener):
    _, block = watched(engines, "own", listener, json_data={"content": "{{ body }}"})
    notifications.check_block(block)
    assert Webhook.load("own").json_data == {"content": "{{ body }}"}
    silent = Webhook(name="a", url=listener.url, json_data={"a": "{{subject}}"}).save("silent")
    with pytest.raises(InputError, match="would send no cause"):
        notifications.check_block(silent)


def test_a_refused_alert_of_an_existing_schedule_is_shown_and_arrives_later(
    engines, listener, monkeypatch
):
    schedule, _ = watched(engines, "old", listener)
    # As an earlier release left them: a block without a message, and no event for a further try.
    Webhook(name="old", url=listener.url, secrets={"key": "kept"}).save("old", overwrite=True)
    stored = notifications.automation_of(schedule)
    stored["trigger"]["expect"].remove(notifications.AGAIN)
    with get_client(sync_client=True) as client:
        client.update_automation(stored["id"], AutomationCore.model_validate(stored))
    migration.migrate_once(engines.home, shared_server=None)
    assert Webhook.load("old").secrets.get_secret_value() == {"key": "kept"}

    listener.status = 500
    run = fail(schedule)
    facts = wait_until(lambda: (each := listed(engines, "old"))["untold"] and each, 90, every=3)
    assert f"nobody was told of {run.name} (failed)" in overview.lines(facts)[-1]
    assert alerts.UNTOLD in read_flow_run(str(run.id)).tags and "Nobody was told" in log_of(run)
    assert listener.refused and not listener.taken

    block = notifications.find_block("old")
    notifications.set_up(schedule, block, ["failed"])  # as when its command is started again
    listener.status = 200
    monkeypatch.setattr(alerts, "FIRST_WAIT", timedelta(seconds=15))
    wait_until(lambda: not alerts.follow_up(schedule), 90, every=3)
    (message,) = listener.taken
    assert message["subject"] == "attnflow old: failed" and message["body"].startswith(CAUSE)
    assert not listed(engines, "old")["untold"] and "has now been delivered" in log_of(run)
    schedules.remove("old")
    with get_client(sync_client=True) as client:
        assert not client.read_automations_by_name("attnflow: old")


def test_an_event_that_prefect_did_not_take_is_sent_later(engines, listener):
    schedule, _ = watched(engines, "outage", listener)
    record = Record.new(engines.home, load_recipe("demo"), flow_run_id=str(failed_run(schedule).id))
    record.end("failed", CAUSE, FAILED)
    record.save()
    events.announce_later(record)
    events.announce_overdue(engines.home)
    assert wait_until(lambda: listener.taken, 60)[0]["body"].startswith(CAUSE)
    assert not (record.folder / events.UNANNOUNCED).exists()
