//! The pieces of a model on which tiles are raced.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use geist_vk::backend::{Device, Options, Stream};
use geist_vk::caps::{Caps, DeviceKind};
use geist_vk::feature::{Feature, Features};
use geist_vk::graph::Node;
use geist_vk::op::Op;
use geist_vk::plan::Plan;
use geist_vk::quant::Type::{F16, F32, Q4_K, Q6_K};
use geist_vk::tensor::Tensor;

use crate::Result;
use crate::selftest::checks::heads_last;
use crate::selftest::graph::{COARSE, Graph, Loaded, Value, first_wrong};
use crate::selftest::strict;

const UID: NonZeroU64 = NonZeroU64::MIN;
/// A driver may optimise a new pipeline in the background for about this long.
const WARM_UP: Duration = Duration::from_millis(600);
/// Two rivals take this many turns each, of at least this long, so that both meet the same clock and heat.
const TURNS: usize = 5;
const TURN: Duration = Duration::from_millis(25);
/// Work on few tokens is repeated, or its time would be that of the submission.
const SHORT_REPEATS: usize = 16;

struct Sizes {
    width: u64,
    hidden: u64,
    head: u64,
    heads: u64,
    keys: u64,
    prompt: u64,
}

impl Sizes {
    /// The weights are more than a GPU's caches hold.
    fn of(kind: DeviceKind) -> Self {
        match kind {
            DeviceKind::Discrete => Self { width: 4096, hidden: 14336, head: 128, heads: 32, keys: 4096, prompt: 512 },
            DeviceKind::Cpu => Self { width: 256, hidden: 256, head: 32, heads: 4, keys: 1024, prompt: 64 },
            _ => Self { width: 2048, hidden: 8192, head: 128, heads: 16, keys: 2048, prompt: 256 },
        }
    }
}

/// Adds so many layers for so many tokens, and gives the first one's result.
type Layers = fn(&mut Graph, &Sizes, u64, usize) -> Value;

fn feed_forward(g: &mut Graph, sizes: &Sizes, tokens: u64, layers: usize) -> Value {
    let Sizes { width, hidden, .. } = *sizes;
    let (both, down) = ([(); 2].map(|()| g.typed(Q4_K, &[width, hidden])), g.typed(Q6_K, &[hidden, width]));
    let x = g.input(&[width, tokens]);
    repeated(g, x, layers, |g, x| {
        let normal = g.norm(Op::RmsNorm, x);
        let both = both.map(|weights| g.matmul(weights, normal));
        let gated = g.map(Op::Swiglu, &[], &both);
        let change = g.matmul(down, gated);
        g.map(Op::Add, &[], &[change, x])
    })
}

fn attention(g: &mut Graph, sizes: &Sizes, tokens: u64, layers: usize) -> Value {
    const GQA_GROUP: u64 = 4;
    let Sizes { head, heads, keys, .. } = *sizes;
    let (q, mask, scale) = (g.input(&[head, heads, tokens]), g.causal_mask(keys, tokens), 3.0 / (head as f32).sqrt());
    repeated(g, q, layers, |g, q| {
        let [k, v] = [(); 2].map(|()| heads_last(g.typed(F16, &[head, heads / GQA_GROUP, keys])));
        g.node(Op::FlashAttnExt, &[scale.to_bits()], &[heads_last(q), k, v, mask], F32, &q.tensor.ne)
    })
}

fn repeated(g: &mut Graph, x: Value, layers: usize, layer: impl Fn(&mut Graph, Value) -> Value) -> Value {
    let first = layer(g, x);
    g.keep(first);
    (1..layers).fold(first, |x, _| layer(g, x));
    first
}

/// The same for two profiles that give the same dispatches.
pub fn signature(nodes: &[Node], caps: &Caps) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    for dispatch in Plan::new(nodes, caps)?.dispatches() {
        (&dispatch.kernel, &dispatch.words, dispatch.groups).hash(&mut hasher);
    }
    Ok(hasher.finish())
}

pub struct Workload {
    pub name: String,
    device: Arc<Device>,
    loaded: Loaded,
    checked: Tensor,
    /// What the plain kernels make of it. The host would take minutes.
    answer: Vec<f32>,
}

impl Workload {
    pub fn all(device: &Arc<Device>) -> Result<Vec<Self>> {
        let sizes = Sizes::of(device.identity().kind);
        let new = |(name, build, tokens): (&str, Layers, u64)| {
            let mut graph = Graph::new(device);
            let layers = if tokens < sizes.prompt && graph.is_large { SHORT_REPEATS } else { 1 };
            let checked = build(&mut graph, &sizes, tokens, layers).tensor;
            let (loaded, disabled) = (graph.load(device)?, Features::default().with(Feature::Tuned));
            device.stream(Options { disabled, ..strict() })?.compute(loaded.nodes.clone(), None)?;
            let (name, answer) = (format!("{name}, batch of {tokens}"), loaded.read(&checked)?);
            Ok(Self { name, device: Arc::clone(device), loaded, checked, answer })
        };
        let layers = [1, 8, 32, sizes.prompt].map(|tokens| ("feed-forward", feed_forward as _, tokens));
        layers
            .into_iter()
            .chain([1, sizes.prompt].map(|tokens| ("attention", attention as _, tokens)))
            .map(new)
            .collect()
    }

    pub fn signature(&self, options: Options) -> Result<u64> {
        signature(&self.loaded.nodes, &self.device.caps_under(options))
    }

    /// Runs it once, and checks the result.
    pub fn start(&self, options: Options) -> Result<Stream> {
        self.loaded.spoil(&self.checked)?;
        let mut stream = self.device.stream(options)?;
        stream.compute(self.loaded.nodes.clone(), Some(UID))?;
        stream.synchronize()?;
        let found = self.loaded.read(&self.checked)?;
        match first_wrong(&found, &self.answer, COARSE) {
            Some(i) => Err(format!("{}: element {i} is {}, not {}", self.name, found[i], self.answer[i]).into()),
            None => Ok(stream),
        }
    }

    /// The shortest run in so much time.
    fn time(&self, stream: &mut Stream, span: Duration) -> Result<Duration> {
        let (first, mut best) = (Instant::now(), Duration::MAX);
        while best == Duration::MAX || first.elapsed() < span {
            let start = Instant::now();
            stream.replay(UID).unwrap_or_else(|| stream.compute(self.loaded.nodes.clone(), Some(UID)))?;
            stream.synchronize()?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }

    /// How many times as fast the second is as the first.
    pub fn speedup(&self, rivals: [Options; 2]) -> Result<f64> {
        let (mut streams, mut best) = ([self.start(rivals[0])?, self.start(rivals[1])?], [Duration::MAX; 2]);
        if self.device.identity().kind != DeviceKind::Cpu {
            self.time(&mut streams[1], WARM_UP)?;
        }
        for _ in 0..TURNS {
            for (stream, best) in streams.iter_mut().zip(&mut best) {
                *best = self.time(stream, TURN)?.min(*best);
            }
        }
        Ok(best[0].div_duration_f64(best[1]))
    }
}
