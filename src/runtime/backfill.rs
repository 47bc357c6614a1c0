//! Reading a backfill's pages ahead, beside the stream, so that a slow query delays no change.

use std::{cell::RefCell, collections::VecDeque, convert::Infallible, time::Duration};

use rowcall_change::{Checkpoint, Page, Pages, Result};
use tokio::{sync::Notify, time::sleep};

use super::Site;
use crate::{
    clock::now_micros,
    engine::{Backfill, Engine},
};

pub const PAGE_ROWS: usize = 5000;
/// The stream takes pages in about four times a second.
const PAGES_AHEAD: usize = 12;
const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Desk {
    /// As it stood when reading began.
    backfill: Option<Backfill>,
    pages: VecDeque<Page>,
    obstacle: Option<String>,
}

pub struct Pager<'a> {
    site: &'a Site,
    pages: Box<dyn Pages>,
    desk: RefCell<Desk>,
    reassigned: Notify,
    room: Notify,
}

impl<'a> Pager<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self {
            site,
            pages: site.connector.pages(),
            desk: RefCell::default(),
            reassigned: Notify::new(),
            room: Notify::new(),
        }
    }

    /// Gives the engine the next page, if one is ready at `checkpoint`. Returns whether it did.
    pub fn feed(&self, engine: &mut Engine, checkpoint: &Checkpoint) -> Result<bool> {
        let mut desk = self.desk.borrow_mut();
        fn task(backfill: &Backfill) -> (&str, Option<u32>) {
            (&backfill.run, backfill.rows_per_second)
        }
        if desk.backfill.as_ref().map(task) != engine.backfill().map(task) {
            *desk = Desk { backfill: engine.backfill().cloned(), ..Desk::default() };
            self.reassigned.notify_one();
        }
        let Some(mut page) = desk.pages.pop_front() else {
            if desk.obstacle.is_some() {
                engine.set_backfill_obstacle(desk.obstacle.take());
            }
            return Ok(false);
        };
        if !self.pages.settle(&mut page, checkpoint, engine.connector_state())? {
            desk.pages.push_front(page);
            return Ok(false);
        }
        engine.backfill_page(&page, now_micros())?;
        self.room.notify_one();
        Ok(true)
    }

    pub async fn read_ahead(&self) -> Infallible {
        loop {
            let backfill = self.desk.borrow().backfill.clone();
            let read = async {
                if let Some(backfill) = backfill {
                    self.read(backfill).await;
                }
                std::future::pending().await
            };
            // Biased, so that no page of a former backfill reaches the new one's desk.
            tokio::select! {
                biased;
                () = self.reassigned.notified() => {}
                () = read => {}
            }
        }
    }

    async fn read(&self, mut backfill: Backfill) {
        let rate = backfill.rows_per_second;
        let limit = rate.map_or(PAGE_ROWS, |rate| (rate as usize / 4).clamp(1, PAGE_ROWS));
        loop {
            while self.desk.borrow().pages.len() >= PAGES_AHEAD {
                self.room.notified().await;
            }
            let asked_at = tokio::time::Instant::now();
            match self.page(&backfill, limit).await {
                Ok(page) => {
                    let rows = page.rows.len();
                    backfill.after.clone_from(&page.next);
                    self.desk.borrow_mut().pages.push_back(page);
                    if backfill.after.is_none() {
                        return;
                    }
                    if let Some(rate) = rate {
                        tokio::time::sleep_until(
                            asked_at + Duration::from_secs_f64(rows as f64 / f64::from(rate)),
                        )
                        .await;
                    }
                }
                Err(error) => {
                    tracing::warn!(
                        trigger = backfill.scope.trigger,
                        "a backfill cannot go on, and will be tried again: {error}"
                    );
                    self.desk.borrow_mut().obstacle = Some(error.to_string());
                    sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    async fn page(&self, backfill: &Backfill, limit: usize) -> Result<Page> {
        let plan = &self.site.plan;
        let trigger = &plan.triggers()[backfill.scope.trigger_in(plan)?];
        let table = plan.table_of(trigger);
        let selection = backfill.scope.selection(trigger, &table);
        self.pages.page(selection, backfill.after.as_deref(), limit).await
    }
}
