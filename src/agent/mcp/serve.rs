//! Offering tools to another program, over standard input and output.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use serde_json::Value;

use crate::base::protocol::ToolSpec;

type Work = Box<dyn Fn(&Value) -> Result<String> + Send + Sync>;

/// A tool that only reads.
pub struct Offered {
    pub spec: ToolSpec,
    pub work: Work,
}

struct Handler(Vec<Arc<Offered>>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hestia", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |offered: &Arc<Offered>| {
            let ToolSpec { name, description, schema } = offered.spec.clone();
            Tool::new(name, description, schema.as_object().cloned().unwrap_or_default())
                .annotate(ToolAnnotations::new().read_only(true).open_world(false))
        };
        Ok(ListToolsResult::with_all_items(self.0.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let offered = self.0.iter().find(|offered| offered.spec.name == request.name).cloned();
        let offered =
            offered.ok_or_else(|| ErrorData::invalid_params(format!("There is no tool {}", request.name), None))?;
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let work = move || {
            jsonschema::validate(&offered.spec.schema, &arguments).map_err(|error| anyhow!("{error}"))?;
            (offered.work)(&arguments)
        };
        let result = match tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from).flatten() {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }
}

/// Returns when the client has gone.
pub fn serve(tools: Vec<Offered>) -> Result<()> {
    super::connection::runtime()?.block_on(async {
        let service = Handler(tools.into_iter().map(Arc::new).collect()).serve(rmcp::transport::stdio()).await;
        service.context("No MCP client has begun a session. This command is for one to start")?.waiting().await?;
        Ok(())
    })
}
