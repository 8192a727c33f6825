use drover_tests::fleet;
use drover_tests::web::{Browser, Dashboard, ENTER, RIGHT, TAB, get};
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
