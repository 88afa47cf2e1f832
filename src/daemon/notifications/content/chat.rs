//! Messages for people to read: in Slack, in Teams and in e-mail. No text that they carry is read as markup.

use serde_json::{Value, json};

use super::{EventSummary, Tone, clip};
use crate::base::text::count;

const OPEN: &str = "Open in belay";

/// Returns the body for an incoming webhook. An attachment is the only way to a bar of colour.
pub fn slack(summary: &EventSummary, link: Option<&str>) -> Value {
    let mut blocks = Vec::new();
    if !summary.detail.is_empty() {
        blocks.push(json!({"type": "section", "text": slack_plain_text(&summary.detail)}));
    }
    let mut context = Vec::new();
    let origin = summary.origin();
    if !origin.is_empty() {
        context.push(slack_plain_text(&origin));
    }
    if let Some(url) = link {
        context.push(json!({"type": "mrkdwn", "text": format!("<{}|{OPEN}>", slack_escape(url)), "verbatim": true}));
    }
    if !context.is_empty() {
        blocks.push(json!({"type": "context", "elements": context}));
    }
    let colour = match summary.tone {
        Tone::Neutral => "#6b7785",
        Tone::Good => "#1f9d61",
        Tone::Warning => "#d9930d",
        Tone::Bad | Tone::Critical => "#d93a3f",
    };
    let mut attachments = Vec::new();
    if !blocks.is_empty() {
        attachments.push(json!({"color": colour, "blocks": blocks}));
    }
    json!({"text": slack_escape(&summary.title), "mrkdwn": false, "unfurl_links": false, "attachments": attachments})
}

fn slack_plain_text(text: &str) -> Value {
    json!({"type": "plain_text", "text": clip(&slack_escape(text), 3000), "emoji": false})
}

fn slack_escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Each line is a block of the card, and Teams refuses a message of over 28 KB. This many also fit on one screen.
const MOST_TEAMS_LINES: usize = 20;

/// Returns the body for a Workflows webhook, which takes cards up to version 1.4.
pub fn teams(summary: &EventSummary, link: Option<&str>) -> Value {
    let colour = match summary.tone {
        Tone::Neutral => "Default",
        Tone::Good => "Good",
        Tone::Warning => "Warning",
        Tone::Bad | Tone::Critical => "Attention",
    };
    let mut body = vec![teams_line(json!({"weight": "Bolder", "size": "Medium", "color": colour}), &summary.title)];
    let lines: Vec<&str> = summary.detail.lines().filter(|line| !line.is_empty()).collect();
    for line in lines.iter().take(MOST_TEAMS_LINES) {
        body.push(teams_line(json!({}), line));
    }
    if lines.len() > MOST_TEAMS_LINES {
        let left_out = count(lines.len() - MOST_TEAMS_LINES, "more line");
        body.push(teams_line(json!({"isSubtle": true}), &format!("and {left_out}")));
    }
    let origin = summary.origin();
    if !origin.is_empty() {
        body.push(teams_line(json!({"isSubtle": true, "size": "Small"}), &origin));
    }
    let actions = Vec::from_iter(link.map(|url| json!({"type": "Action.OpenUrl", "title": OPEN, "url": url})));
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": body,
        "actions": actions,
    });
    let attachment =
        json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
    json!({"type": "message", "attachments": [attachment]})
}

/// Returns a line of text in a style. A `TextRun` is the one element without Markdown.
fn teams_line(style: Value, text: &str) -> Value {
    let mut run = style;
    run["type"] = "TextRun".into();
    run["text"] = text.into();
    json!({"type": "RichTextBlock", "inlines": [run], "spacing": "Small"})
}

pub fn email_text(summary: &EventSummary, link: Option<&str>) -> String {
    let origin = summary.origin();
    let mut paragraphs = vec![summary.title.as_str(), &summary.detail, &origin, link.unwrap_or_default()];
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::super::{Notification, Occasion};
    use super::*;
    use crate::base::time::Time;

    #[test]
    fn a_teams_card_says_how_many_lines_it_leaves_out() {
        let detail = "a change\n".repeat(MOST_TEAMS_LINES + 3);
        let notification = Notification::new(Occasion::Approval, Time(0), Tone::Neutral, "a title".to_owned(), &detail);
        let body = teams(&notification.message.summary, None).to_string();
        assert_eq!(body.matches("a change").count(), MOST_TEAMS_LINES);
        assert!(body.contains("and 3 more lines"), "{body}");
    }
}
