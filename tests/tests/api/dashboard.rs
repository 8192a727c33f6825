use std::os::unix::process::CommandExt;
use std::process::Command;

use drover_tests::web::{Browser, Dashboard, ENTER, RIGHT, TAB, get};
use drover_tests::{fleet, run};
use serde_json::json;

use crate::coordinator;

const MARKUP: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>&amp;";

#[test]
fn only_the_holder_of_a_fresh_link_gets_in_and_only_by_a_local_name() {
    let coordinator = coordinator();
    coordinator.drover(&["ui", "--listen", "192.0.2.1:0"]).exits(2).says(&["loopback"]);
    coordinator.drover(&["user", "add", "guest", "--role", "viewer"]).ok();
    let dashboard = Dashboard::start(&coordinator, &["--config", "guest.yaml"]);
    let (link, home) = (dashboard.link(), dashboard.page(""));
    let root = home.rsplitn(3, '/').last().unwrap();
    let status = |url: &str, headers: &[(&str, &str)]| get(url, headers).status().as_u16();
    for url in
        [root, &home, &dashboard.page("live.js"), &dashboard.page("?key="), &format!("{link}0")]
    {
        assert_eq!(status(url, &[("cookie", "drover=")]), 403, "{url}");
    }
    assert_eq!(status(&link, &[("host", "localhost.example.com")]), 403);

    let entered = get(&link, &[]);
    let cookie = entered.headers()["set-cookie"].to_str().unwrap();
    assert!(cookie.contains(&format!("Path={}; HttpOnly", &home[root.len()..])), "{cookie}");
    let cookie = ("cookie", cookie.split(';').next().unwrap());
    assert_eq!(status(&link, &[]), 403);
    assert_eq!(status(&dashboard.link(), &[]), 303);
    assert_eq!(status(&home, &[cookie, ("host", "localhost:8080")]), 200);
    assert_eq!(status(&home, &[cookie, ("host", "example.com")]), 403);
    assert_eq!(status(&dashboard.page("node?id=nobody"), &[cookie]), 404);
    assert_eq!(status(&dashboard.page("revision?id=7"), &[cookie]), 404);

    coordinator.drover(&["user", "revoke", "guest", "--yes"]).ok();
    assert_eq!(status(&home, &[cookie]), 503);
}

#[test]
fn markup_stays_text_and_the_page_outlives_the_coordinator() {
    let mut coordinator = coordinator();
    let agents = fleet::start(&coordinator, 3);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    let (dashboard, browser) = (Dashboard::start(&coordinator, &[]), Browser::start());
    browser.open(&dashboard.link());
    let shows_only_text = |selector: &str| {
        browser.await_text(selector, &[MARKUP]);
        assert_eq!(
            browser.eval("[window.ran, document.querySelector('main :is(img, script)')]"),
            json!([null, null])
        );
    };
    browser.eval("document.querySelector('form button').focus()");
    browser.press(&[TAB, RIGHT].concat());

    agents[0].host.failure.lock().unwrap().replace(MARKUP.into());
    coordinator.apply(&format!("{}# {MARKUP}\n", fleet::spec("labels: {a: c}"))).exits(1);
    browser.await_text("#rollout h1", &["Revision 2", "rolled-back"]);
    ["#rollout", "#events"].into_iter().for_each(shows_only_text);
    browser.press(ENTER);
    browser.await_text("h1", &["w2"]);
    for (page, part) in [
        ("node?id=w1", "#node"),
        ("history", "#history"),
        ("revision?id=2", "#revision"),
        ("revision?id=2", "ins"),
    ] {
        browser.open(&dashboard.page(page));
        shows_only_text(part);
    }
    browser.open(&dashboard.page(""));
    browser.eval("document.querySelector('[name=labels]').focus()");
    browser.press(&[MARKUP, ENTER].concat());
    shows_only_text("#nodes");
    assert_eq!(browser.complaints(), json!([]));

    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    assert_ne!(
        [browser.prefer("light")].map(|()| background()),
        [browser.prefer("dark")].map(|()| background())
    );

    browser.open(&dashboard.page("?labels=a%3Db&name=3"));
    assert_eq!(browser.text(".grid b"), "w3");
    coordinator.kill();
    browser.await_text("#stale", &["out of date"]);
    coordinator.restart();
    drover_tests::eventually("the notice goes", 60, || browser.text("#stale").is_empty());
}

#[test]
fn the_node_that_paused_a_rollout_stands_out_from_those_that_wait() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 3);
    agents[0].host.failure.lock().unwrap().replace("no".into());
    coordinator.apply(&fleet::spec("labels: {a: b}, rollout: {onFailure: pause}")).exits(1);
    let (dashboard, browser) = (Dashboard::start(&coordinator, &[]), Browser::start());
    browser.open(&dashboard.link());
    browser.await_text("#nodes", &["1 trouble", "2 waiting"]);
}

#[test]
fn a_bookmark_outlives_the_command_and_works_for_no_other_local_user() {
    let coordinator = coordinator();
    let (dashboard, browser) = (Dashboard::start(&coordinator, &[]), Browser::start());
    browser.open(&dashboard.link());
    let entered = get(&dashboard.link(), &[]);
    let cookie =
        entered.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    let bookmark = dashboard.page("history");
    drop(dashboard);
    let dashboard = Dashboard::start(&coordinator, &[]);
    browser.open(&bookmark);
    browser.await_text("h1", &["History"]);
    for bad in ["revision?id=x", "node", "?state=a&state=b", "nothing"] {
        browser.open(&dashboard.page(bad));
        browser.await_text("main", &["Not found", "There is no page at this address"]);
    }
    // Only root can act as another user, and CI is root.
    if nix::unistd::geteuid().is_root() {
        let status_for = |user: u32| {
            let mut curl = Command::new("curl");
            curl.args([
                "--disable",
                "--silent",
                "--noproxy",
                "*",
                "--head",
                "--cookie",
                &cookie,
                &bookmark,
            ]);
            run(curl.uid(user), "").ok().stdout.split(' ').nth(1).unwrap().to_owned()
        };
        assert_eq!([0, 65534].map(status_for), ["200", "403"]);
    }
}

#[test]
fn open_pages_follow_the_fleet_and_leave_the_focus_on_its_link() {
    let coordinator = coordinator();
    let mut agents = fleet::start(&coordinator, 3);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    agents[2].stop();
    let (dashboard, mut browser) = (Dashboard::start(&coordinator, &[]), Browser::start());
    browser.open(&dashboard.link());
    browser.await_text("#notable", &["w3", "offline since 2"]);
    let focus = || browser.eval("document.activeElement.getAttribute('href')");
    browser.eval("document.querySelector('#notable a').focus()");
    agents[0].stop();
    browser.await_text("#notable", &["w1"]);
    assert_eq!(focus(), "node?id=w3");
    browser.eval("document.querySelector('#events a').focus()");
    let before = focus();
    browser.await_text("#events", &["is offline since"]);
    assert_eq!(focus(), before);

    let apply = coordinator.start_apply(&fleet::spec("labels: {a: c}"));
    browser.await_text("#rollout", &["Revision 2"]);
    browser.set_width(640);
    for (page, name) in [("", "fleet"), ("history", "history"), ("node?id=w3", "node")] {
        browser.open(&dashboard.page(page));
        browser.photograph(&format!("narrow-{name}"));
        let is_cut = "[...document.querySelectorAll('html, section')].some(it => it.scrollWidth > it.clientWidth)";
        let is_crushed = "[...document.querySelectorAll('td')].some(it => it.offsetHeight > 70)";
        assert_eq!(
            browser.eval(&format!("[{is_cut}, {is_crushed}]")),
            json!([false, false]),
            "{name}"
        );
    }
    let since = coordinator.node("w3")["offlineSince"].as_str().unwrap().to_owned();
    browser.await_text("#node", &[&format!("offline since {since}")]);
    browser.await_text("#disks", &["offline"]);
    agents[2].start();
    browser.await_text("#disks", &["It has none"]);

    browser.open(&dashboard.page("revision?id=2"));
    browser.await_text("h1", &["running"]);
    agents[0].start();
    apply.wait().ok();
    browser.await_text("h1", &["completed"]);

    // The revision that a rollback leaves has not failed.
    coordinator.drover(&["rollback", "--yes"]).ok();
    browser.open(&dashboard.page("history"));
    assert_eq!(
        [".trouble", ".aside"].map(|it| browser.text(it).contains("rolled-back")),
        [false, true]
    );
}
