//! Builds the router and the OpenAPI document together, so that no route goes undocumented.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, post};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};
use weir_api_types::{Failure, Line};

use crate::access::Guard;

const JSON: &str = "application/json";
const DESCRIPTION: &str = "What the commands and the console call. An answer in `application/x-ndjson` has one value of its schema on \
    each line. Operations with `x-internal` serve the commands of the same release, and may change. The others stay, and may gain members. \
    `x-needs` gives the least role that an operation takes.";

pub struct Api<S> {
    router: Router<S>,
    guard: Arc<Guard>,
    paths: Map<String, Value>,
    /// Separate from `answers`: a nullable field is optional in requests, required in responses.
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

pub struct Operation<'a, S> {
    api: &'a mut Api<S>,
    path: &'static str,
    method: &'static str,
    route: MethodRouter<S>,
    description: Value,
}

impl<S: Clone + Send + Sync + 'static> Api<S> {
    pub fn new(guard: Arc<Guard>) -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        let (requests, answers) =
            (settings.clone().for_deserialize().into(), settings.for_serialize().into());
        Self { router: Router::new(), guard, paths: Map::new(), requests, answers }
    }

    pub fn get<T: 'static>(
        &mut self,
        path: &'static str,
        summary: &str,
        handler: impl Handler<T, S>,
    ) -> Operation<'_, S> {
        self.operation(path, "get", summary, get(handler))
    }

    pub fn post<T: 'static>(
        &mut self,
        path: &'static str,
        summary: &str,
        handler: impl Handler<T, S>,
    ) -> Operation<'_, S> {
        self.operation(path, "post", summary, post(handler))
    }

    fn operation(
        &mut self,
        path: &'static str,
        method: &'static str,
        summary: &str,
        route: MethodRouter<S>,
    ) -> Operation<'_, S> {
        // Before any limit on the body is set, so that the guard reads the body under that limit.
        let (route, description) = match self.guard.protect((method, path), route) {
            (route, Some(needs)) => (route, json!({"summary": summary, "x-needs": needs})),
            (route, None) => (route, json!({"summary": summary, "security": []})),
        };
        Operation { api: self, path, method, route, description }
    }

    pub fn finish(mut self) -> (Router<S>, Value) {
        let failure = json!({"description": "It has failed, and says why", "content": {JSON: {"schema": self.answers.subschema_for::<Failure>()}}});
        // A type used in both requests and responses is documented with its request schema.
        let mut schemas = self.answers.take_definitions(true);
        schemas.extend(self.requests.take_definitions(true));
        schemas.sort_keys();
        let description = json!({
            "openapi": "3.1.0",
            "info": {"title": "Weir's admin API", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": {"Failure": failure},
                "schemas": schemas,
            },
        });
        (self.router, description)
    }
}

impl<S: Clone + Send + Sync + 'static> Operation<'_, S> {
    pub fn takes<T: JsonSchema>(mut self) -> Self {
        self.description["requestBody"] = json!({"required": true, "content": {JSON: {"schema": self.api.requests.subschema_for::<T>()}}});
        self
    }

    pub fn takes_number(mut self, name: &str) -> Self {
        self.description["parameters"] =
            json!([{"name": name, "in": "query", "schema": {"type": "integer"}}]);
        self
    }

    pub fn with_bodies_of(self, max_bytes: usize) -> Self {
        Self { route: self.route.layer(DefaultBodyLimit::max(max_bytes)), ..self }
    }

    pub fn gives<T: JsonSchema>(self) {
        self.gives_as::<T>(JSON)
    }

    /// Adds the route with an NDJSON response: progress every second, then results or an error.
    pub fn gives_in_time<T: JsonSchema>(self) {
        self.gives_as::<Line<T>>(crate::lines::NDJSON)
    }

    pub fn gives_lines_of<T: JsonSchema>(self) {
        self.gives_as::<T>(crate::lines::NDJSON)
    }

    pub fn gives_as<T: JsonSchema>(self, media_type: &str) {
        let schema = self.api.answers.subschema_for::<T>();
        self.add(json!({media_type: {"schema": schema}}));
    }

    pub fn gives_nothing(self) {
        self.add(json!({}));
    }

    pub fn internal(mut self) {
        self.description["x-internal"] = true.into();
        self.gives_nothing();
    }

    fn add(self, content: Value) {
        let Self { api, path, method, route, mut description } = self;
        description["responses"] = json!({"200": {"description": "OK", "content": content}, "default": {"$ref": "#/components/responses/Failure"}});
        api.paths.entry(path).or_insert(json!({}))[method] = description;
        api.router = std::mem::take(&mut api.router).route(path, route);
    }
}
