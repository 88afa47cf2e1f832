//! Divides a long list into pages.

use std::ops::Range;

use maud::{Markup, html};

/// One page of a list. Pages count from 1.
#[derive(Clone, Copy)]
pub struct Paging {
    page: usize,
    page_size: usize,
    total: usize,
}

impl Paging {
    /// A page that does not exist becomes the nearest one that does.
    pub fn new(wanted_page: Option<usize>, page_size: usize, total: usize) -> Self {
        let last_page = total.div_ceil(page_size).max(1);
        Self { page: wanted_page.unwrap_or(1).clamp(1, last_page), page_size, total }
    }

    /// Returns the indexes of the items on this page.
    pub fn range(self) -> Range<usize> {
        let start = (self.page - 1) * self.page_size;
        start..self.total.min(start + self.page_size)
    }

    /// Shows "Previous" and "Next", unless there is only one page. `url_of` is given a page's number.
    pub fn links(self, noun: &str, url_of: impl Fn(&str) -> String) -> Markup {
        if self.total <= self.page_size {
            return html! {};
        }
        let range = self.range();
        html! {
            nav.paging aria-label="Pages" {
                span.faint { (range.start + 1) "–" (range.end) " of " (self.total) " " (noun) }
                @if range.start > 0 {
                    a.button rel="prev" href=(url_of(&(self.page - 1).to_string())) { "Previous" }
                }
                @if range.end < self.total {
                    a.button rel="next" href=(url_of(&(self.page + 1).to_string())) { "Next" }
                }
            }
        }
    }
}
