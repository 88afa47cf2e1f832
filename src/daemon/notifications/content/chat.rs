//! Notices for people to read: in Slack, in Teams and in e-mail. No text that they carry is read as markup.

use serde_json::{Value, json};

use super::{Notice, Tone, clip};

const OPEN: &str = "Open in belay";

/// For an incoming webhook. An attachment is the only way to a bar of colour.
pub fn slack(notice: &Notice, link: Option<&str>) -> Value {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let plain = |text: &str| json!({"type": "plain_text", "text": clip(&escaped(text), 3000), "emoji": false});
    let section = (!notice.detail.is_empty()).then(|| json!({"type": "section", "text": plain(&notice.detail)}));
    let link =
        link.map(|url| json!({"type": "mrkdwn", "text": format!("<{}|{OPEN}>", escaped(url)), "verbatim": true}));
    let elements = Vec::from_iter(
        Some(notice.origin()).filter(|text| !text.is_empty()).map(|text| plain(&text)).into_iter().chain(link),
    );
    let context = (!elements.is_empty()).then(|| json!({"type": "context", "elements": elements}));
    let colour = ["#6b7785", "#1f9d61", "#d9930d", "#d93a3f", "#d93a3f"][notice.tone as usize];
    let blocks = Vec::from_iter(section.into_iter().chain(context));
    let attachments = Vec::from_iter((!blocks.is_empty()).then(|| json!({"color": colour, "blocks": blocks})));
    json!({"text": escaped(&notice.title), "mrkdwn": false, "unfurl_links": false, "attachments": attachments})
}

/// For a Workflows webhook, which takes cards up to version 1.4. A `TextRun` is the one element without Markdown.
pub fn teams(notice: &Notice, link: Option<&str>) -> Value {
    let block = |mut run: Value, text: &str| {
        (run["type"], run["text"]) = ("TextRun".into(), text.into());
        json!({"type": "RichTextBlock", "inlines": [run], "spacing": "Small"})
    };
    let colour = match notice.tone {
        Tone::Neutral => "Default",
        Tone::Good => "Good",
        Tone::Warning => "Warning",
        Tone::Bad | Tone::Critical => "Attention",
    };
    let mut body = vec![block(json!({"weight": "Bolder", "size": "Medium", "color": colour}), &notice.title)];
    body.extend(notice.detail.lines().filter(|line| !line.is_empty()).take(20).map(|line| block(json!({}), line)));
    body.extend(
        Some(notice.origin())
            .filter(|text| !text.is_empty())
            .map(|text| block(json!({"isSubtle": true, "size": "Small"}), &text)),
    );
    let actions = Vec::from_iter(link.map(|url| json!({"type": "Action.OpenUrl", "title": OPEN, "url": url})));
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": body,
        "actions": actions,
    });
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card}]})
}

pub fn email_text(notice: &Notice, link: Option<&str>) -> String {
    let parts = [notice.title.clone(), notice.detail.clone(), notice.origin(), link.unwrap_or_default().to_owned()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}
