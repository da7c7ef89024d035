//! The tools. Each is a function from a typed input to a typed output, whose schemas and comments agents are shown.

mod branches;
mod contracts;
mod discovery;
mod health;
mod incidents;
mod maintenance;
mod policies;
mod queries;

use std::sync::LazyLock;

use futures::FutureExt;
use futures::future::BoxFuture;
use icepilot_types::SqlState;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent::{Agent, Result};

pub(super) static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let groups = [
        discovery::tools,
        queries::tools,
        health::tools,
        incidents::tools,
        contracts::tools,
        policies::tools,
        maintenance::tools,
        branches::tools,
    ];
    groups.into_iter().flat_map(|tools| tools()).collect()
});

type Call = Box<dyn Fn(Agent, JsonObject) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

pub(super) struct Tool {
    pub description: rmcp::model::Tool,
    pub call: Call,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    /// It changes something, and takes nothing away.
    Adds,
    Destroys,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfTable {
    /// `namespace.table` or `catalog.namespace.table`, as stored and without quotes.
    table: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// Only about this table: `namespace.table` or `catalog.namespace.table`.
    table: Option<String>,
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Items<T> {
    items: Vec<T>,
}

fn tool<Input, Output, Work>(
    name: &'static str,
    effect: Effect,
    run: fn(Agent, Input) -> Work,
    about: &'static str,
) -> Tool
where
    Input: DeserializeOwned + JsonSchema + Send + 'static,
    Output: Serialize + JsonSchema + 'static,
    Work: Future<Output = Result<Output>> + Send + 'static,
{
    let hints = ToolAnnotations::new().read_only(effect == Effect::Reads).destructive(effect == Effect::Destroys);
    let description = rmcp::model::Tool::new(name, about, JsonObject::new()).with_annotations(hints.open_world(false));
    let call = move |agent, arguments| {
        let work = async move {
            let misfit =
                |cause| SqlState::InvalidParameterValue.error(format!("the arguments don't fit {name}: {cause}"));
            let output = run(agent, serde_json::from_value(Value::Object(arguments)).map_err(misfit)?).await?;
            serde_json::to_value(output).map_err(|cause| SqlState::InternalError.error(cause.to_string()))
        };
        work.boxed()
    };
    Tool { description: description.with_input_schema::<Input>().with_output_schema::<Output>(), call: Box::new(call) }
}
