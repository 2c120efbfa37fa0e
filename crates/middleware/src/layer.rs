//! Makes a tower layer of an async function.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service, ServiceExt};

use crate::CallError;

/// The server puts an `Arc<Peer>` in its extensions.
pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// The rest of the stack.
pub trait Next:
    Service<Request, Response = Response, Error = Infallible, Future: Send> + Send + Sized
{
    fn run(self, request: Request) -> impl Future<Output = Response> + Send {
        async {
            let Ok(response) = self.oneshot(request).await;
            response
        }
    }
}

impl<S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Send> Next for S {}

pub trait Middleware: Send + Sync + 'static {
    fn handle(
        &self,
        request: Request,
        next: impl Next,
    ) -> impl Future<Output = Result<Response, CallError>> + Send;
}

pub fn layer<M: Middleware, S>(
    middleware: impl Into<Arc<M>>,
) -> impl Layer<S, Service = Layered<M, S>> {
    let middleware = middleware.into();
    tower::layer::layer_fn(move |next| Layered(Arc::new((middleware.clone(), next))))
}

pub struct Layered<M, S>(Arc<(Arc<M>, S)>);

impl<M, S> Clone for Layered<M, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Middleware, S: Next + Clone + Sync + 'static> Service<Request> for Layered<M, S> {
    type Response = Response;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let this = self.0.clone();
        Box::pin(async move {
            let outcome = this.0.handle(request, this.1.clone()).await;
            Ok(outcome.unwrap_or_else(|error| Status::from(error).into_http()))
        })
    }
}

#[cfg(test)]
pub mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Caller, Peer};

    pub fn peer(host: u8) -> Arc<Peer> {
        Peer::new(Caller::Address([127, 0, 0, host].into()))
    }

    pub fn request(host: u8) -> http::request::Builder {
        http::Request::post("/s/M").extension(peer(host))
    }

    /// Answers with an empty body after so many seconds.
    pub fn working_for(seconds: u64) -> impl Next + Clone + Sync {
        tower::service_fn(move |_| async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(Response::default())
        })
    }
}
