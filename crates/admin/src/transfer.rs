//! A tenant's data as an RDB file, out and in. The file passes through one without a name in
//! `state_dir`, on a thread of its own.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_jobs::migration::Whereabouts;
use cotenant_jobs::transfer::{self, Existing, Import};
use cotenant_jobs::{Keyspace, Pace};
use cotenant_tenancy::ByteSize;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::spawn_blocking;

use crate::Admin;
use crate::answer::{Answer, Refusal, parameters, tenant_id};
use crate::route::{Audit, Route};

const RDB: &str = "application/octet-stream";
const MAX_UPLOAD_BYTES: usize = 8 << 30;
const STALL: std::time::Duration = std::time::Duration::from_secs(60);
const PACE: &str = "The percentage of a server's time that it may take; 10 by default";

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    vec![
        // It changes nothing, but a copy of all of a tenant's data belongs in the audit log.
        Route::change(Method::POST, "/api/v1/tenants/{id}/export", "A tenant's data as an RDB file", export)
            .query("pace", PACE)
            .audit(Audit::AlsoAtStart)
            .media(RDB),
        Route::change(Method::POST, "/api/v1/tenants/{id}/import", "Load an RDB file into a tenant", import)
            .query("existing", "If it has keys: refuse (the default), merge, or replace, which erases them")
            .query("pace", PACE)
            .audit(Audit::AlsoAtStart)
            .upload(RDB)
            .reply("keys", "integer", "How many were loaded"),
    ]
}

fn failed(error: impl ToString) -> Refusal {
    Refusal::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("the temporary file failed: {}", error.to_string()),
    )
}

struct Transfer {
    admin: Admin,
    id: String,
    pace: Pace,
    file: File,
    _alone: OwnedSemaphorePermit,
}

impl Transfer {
    fn begin(admin: Admin, id: String, pace: Option<String>) -> Result<Self, Refusal> {
        admin.gateway.has_tenant(&id).then_some(()).ok_or_else(|| Refusal::no_tenant(&id))?;
        let pace =
            pace.map_or(Ok(Pace::default()), |text| Pace::try_from(text.parse().unwrap_or(0)));
        let busy = |_| {
            Refusal::new(StatusCode::CONFLICT, "this gateway is busy with another export or import")
        };
        let alone = admin.transfers.clone().try_acquire_owned().map_err(busy)?;
        let dir = admin.gateway.config().state.dir.clone().filter(|dir| dir.is_dir());
        let file = tempfile::tempfile_in(dir.unwrap_or_else(std::env::temp_dir)).map_err(failed)?;
        Ok(Self { admin, id, pace: pace.map_err(Refusal::invalid)?, file, _alone: alone })
    }

    async fn whereabouts(&self) -> Result<(Whereabouts, u32), Refusal> {
        let (gateway, gone) = (&self.admin.gateway, || Refusal::no_tenant(&self.id));
        let host = gateway.migration(&tenant_id(&self.id)?).ok_or_else(gone)?;
        Ok((Whereabouts::of(&host).await?, self.life().ok_or_else(gone)?))
    }

    /// `None` once it is being removed.
    fn life(&self) -> Option<u32> {
        life_of(&self.admin, &self.id)
    }

    /// `work` may block. It is stopped if the tenant is removed.
    async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Keyspace, File, Option<ByteSize>) -> cotenant_jobs::Result<T>
        + Send
        + 'static,
    ) -> Result<T, Refusal> {
        let (before, life) = self.whereabouts().await?;
        let pool = self.admin.gateway.config().pools.get(&before.place.pool).cloned();
        let pool = pool.ok_or_else(|| Refusal::no_tenant(&self.id))?;
        let (admin, id, pace, found) =
            (self.admin.clone(), tenant_id(&self.id)?, self.pace, before.clone());
        let file = self.file.try_clone().map_err(failed)?;
        let (done, result) = oneshot::channel();
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        // Unlike one of the runtime's own threads, it does not hold up the process's exit.
        let thread = std::thread::Builder::new().name("transfer".into()).spawn(move || {
            done.send(runtime.block_on(async {
                let keyspace = found.reach(&id, &pool)?.at_pace(pace);
                let lease = std::sync::Arc::new(move || life_of(&admin, id.as_str()) == Some(life));
                work(keyspace.under(lease), file, found.max_memory_bytes.map(ByteSize)).await
            }))
            .is_ok()
        });
        thread.map_err(failed)?;
        let (result, (after, _)) = (result.await.map_err(failed)??, self.whereabouts().await?);
        if (&after.place, after.databases) != (&before.place, before.databases) {
            let why = "the tenant has moved or swapped databases meanwhile: do this again";
            return Err(Refusal::new(StatusCode::CONFLICT, why));
        }
        Ok(result)
    }
}

fn life_of(admin: &Admin, id: &str) -> Option<u32> {
    let access = &admin.gateway.tenant_settings(id)?.access;
    (access.bar != Some(cotenant_tenancy::config::Bar::Removing)).then_some(access.life)
}

async fn export(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let [pace] = parameters(query, ["pace"])?;
    let mut job = Transfer::begin(admin, id, pace)?;
    job.run(async |mut source, file, _| transfer::export(&mut source, file, drop).await).await?;
    let length = job.file.rewind().and_then(|()| job.file.metadata()).map_err(failed)?.len();
    let chunks = stream::try_unfold(job, async |job: Transfer| {
        let read = spawn_blocking(move || {
            let mut chunk = Vec::new();
            let length = (&job.file).take(256 << 10).read_to_end(&mut chunk)?;
            io::Result::Ok((length > 0).then_some((chunk, job)))
        });
        read.await?
    });
    let headers = [(CONTENT_TYPE, RDB.to_owned()), (CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

async fn import(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Answer {
    let [existing, pace] = parameters(query, ["existing", "pace"])?;
    let existing = match existing.map(|word| word.to_ascii_lowercase()).as_deref() {
        None | Some("refuse") => Existing::Refuse,
        Some("merge") => Existing::Merge,
        Some("replace") => Existing::Erase,
        Some(_) => return Err(Refusal::invalid("`existing` is refuse, merge or replace")),
    };
    let mut job = Transfer::begin(admin, id, pace)?;
    let (mut chunks, mut length) = (body.into_data_stream(), 0);
    let silent = |_| Refusal::invalid("the upload has stalled");
    while let Some(chunk) = tokio::time::timeout(STALL, chunks.next()).await.map_err(silent)? {
        let chunk = chunk.map_err(|_| Refusal::invalid("the upload was cut short"))?;
        length += chunk.len();
        if length > MAX_UPLOAD_BYTES {
            let why = "the file is over 8gb: use `cotenant tenant import`";
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let written = spawn_blocking(move || job.file.write_all(&chunk).map(|()| job)).await;
        job = written.map_err(failed)?.map_err(failed)?;
    }
    let totals = job.run(async move |mut target, file, quota| {
        let from_start = || {
            let rewound = (&file).rewind().map(|()| &file);
            rewound.map_err(|error| cotenant_jobs::Error::Unavailable(error.to_string()))
        };
        let import = Import::check(&mut target, from_start()?, existing, quota).await?;
        let totals = import.totals;
        import.run(from_start()?, drop).await.map(|()| totals)
    });
    Ok(Json(totals.await?).into_response())
}
