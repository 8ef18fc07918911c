//! A state folder, driven as an embedding program drives it.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use plumbline_backend_reference::InProcess;
use plumbline_runtime::{
    Admitted, Binding, Error, Materials, Monitor, Options, Progress, Range, Runtime,
};
use plumbline_store::SqlStore;
use serde_json::{Value, json};
use tempfile::TempDir;

/// One node, with the file `/file` that `content` describes.
pub(crate) fn scenario(mut content: Value) -> Value {
    (content["type"], content["target"], content["path"]) =
        ("file".into(), "web".into(), "/file".into());
    json!({"name": "lab", "nodes": {"web": {"type": "compute", "os": "linux"}}, "content": {"file": content}})
}

pub(crate) struct Lab {
    home: TempDir,
    pub(crate) runtime: Runtime,
    pub(crate) binding: Binding,
    pub(crate) monitor: Monitor,
    messages: Arc<Mutex<String>>,
}

impl Lab {
    pub(crate) async fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let state = home.path().join("state");
        let store = Arc::new(SqlStore::open(&state).await.unwrap());
        let backend = Arc::new(InProcess::new(state.join("simulation")));
        let messages = Arc::<Mutex<String>>::default();
        let heard = Arc::clone(&messages);
        let monitor = Monitor::new(move |progress| {
            if let Progress::Message(message) = progress {
                heard.lock().unwrap().push_str(&message);
            }
        });
        let runtime = Runtime::new(store, state.join("inputs"), "test");
        Self {
            home,
            runtime,
            binding: Binding::new(backend, Value::Null).unwrap(),
            monitor,
            messages,
        }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    pub(crate) fn was_told(&self, words: &str) -> bool {
        self.messages.lock().unwrap().contains(words)
    }

    pub(crate) async fn open(&self, name: &str) -> Range {
        self.runtime.open(&name.parse().unwrap(), &self.monitor).await.unwrap()
    }

    pub(crate) async fn admit(&self, range: &Range, scenario: &Value) -> Result<Admitted, Error> {
        let read = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", &scenario.to_string());
        let mut materials = Materials::default();
        materials.folder = Some(self.home.path().to_owned());
        let draft = range.draft(&self.binding, read.unwrap().into(), &materials).await?;
        range.admit(&self.binding, draft, Options::default()).await
    }

    /// Applies to the range `name`, and returns how many resources changed.
    pub(crate) async fn apply(&self, name: &str, scenario: &Value) -> Result<usize, Error> {
        let mut range = self.open(name).await;
        let admitted = self.admit(&range, scenario).await?;
        Ok(range.apply(admitted).await?.changed_addresses().len())
    }

    pub(crate) async fn is_verified(&self, name: &str) -> bool {
        self.open(name).await.verify(&self.binding).await.unwrap().passed()
    }
}
