//! A topic's partitions, and fetching from their leaders: <https://kafka.apache.org/protocol>.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName};
use rand::seq::SliceRandom;

use super::connection::{Connection, check};
use super::{Offsets, Subscription, batches};

// Brokers from 2.3 on have these.
const METADATA_VERSION: i16 = 7;
const LIST_OFFSETS_VERSION: i16 = 4;
const FETCH_VERSION: i16 = 11;

const READ_COMMITTED: i8 = 1;
const EARLIEST: i64 = -2;
const NOT_A_REPLICA: i32 = -1;
const MAX_WAIT_MS: i32 = 250;
/// Of one fetch from one broker. A larger batch comes all the same.
const MAX_BYTES: i32 = 4 << 20;
/// Compressed batches may hold many times what was fetched. The rest is fetched again.
const ENOUGH_BYTES: usize = 32 << 20;
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Topic<'a> {
    subscription: &'a Subscription,
    /// By address, each with the partitions that it leads.
    leaders: HashMap<String, (Connection, Vec<i32>)>,
    leaderless: usize,
    looked_at: Option<Instant>,
}

#[derive(Default)]
pub struct Fetched {
    /// Each with its partition and offset.
    pub messages: Vec<(i32, i64, Bytes)>,
    /// How many offsets are left.
    pub lag: i64,
    /// Of a partition, which holds up no other.
    pub problem: Option<anyhow::Error>,
}

impl<'a> Topic<'a> {
    pub fn new(subscription: &'a Subscription) -> Self {
        Self { subscription, leaders: HashMap::new(), leaderless: 0, looked_at: None }
    }

    /// Moves `offsets` past what it returns.
    pub async fn fetch(&mut self, offsets: &mut Offsets) -> anyhow::Result<Fetched> {
        if self.looked_at.is_none_or(|at| at.elapsed() > LOOK_AGAIN_AFTER) {
            self.find_leaders().await?;
        }
        let (name, mut fetched, mut room) = (self.name(), Fetched::default(), ENOUGH_BYTES);
        fetched.problem =
            (self.leaderless > 0).then(|| anyhow!("{} of its partitions have no leader", self.leaderless));
        for (connection, partitions) in self.leaders.values_mut() {
            for partition in partitions.iter().filter(|it| !offsets.contains_key(*it)).copied().collect::<Vec<_>>() {
                offsets.insert(partition, earliest(connection, &name, partition).await?);
            }
            // The first ones may take all the room.
            partitions.shuffle(&mut rand::rng());
        }
        let fetches = Vec::from_iter(
            self.leaders.values_mut().map(|(it, partitions)| fetch_from(it, &name, partitions, offsets)),
        );
        for data in try_join_all(fetches).await?.into_iter().flatten() {
            let partition = data.partition_index;
            let next = offsets.get_mut(&partition).context("the broker answered for another partition")?;
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                tracing::error!(
                    "partition {partition} of topic {} has no offset {next}: reading from its earliest",
                    name.0
                );
                offsets.remove(&partition);
                continue;
            }
            let (end, mut later) = (data.last_stable_offset, *next);
            match check(data.error_code).and_then(|()| batches::read(data, &mut later, &mut room)) {
                Ok(values) => {
                    fetched.messages.extend(values.into_iter().map(|(offset, value)| (partition, offset, value)));
                    *next = later;
                }
                Err(error) => {
                    (fetched.problem, self.looked_at) = (Some(error.context(format!("partition {partition}"))), None)
                }
            }
            fetched.lag += (end - *next).max(0);
        }
        Ok(fetched)
    }

    fn name(&self) -> TopicName {
        TopicName(self.subscription.topic.clone().into())
    }

    async fn find_leaders(&mut self) -> anyhow::Result<()> {
        let topics = vec![MetadataRequestTopic::default().with_name(Some(self.name()))];
        let request = MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        let metadata = match self.leaders.values_mut().next() {
            Some((connection, _)) => connection.ask(&request, METADATA_VERSION).await?,
            None => self.bootstrap(&request).await?,
        };
        let (topic, mut led) =
            (metadata.topics.first().context("the broker knows no such topic")?, BTreeMap::<String, Vec<_>>::new());
        check(topic.error_code)?;
        for partition in &topic.partitions {
            if let Some(broker) = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id) {
                led.entry(format!("{}:{}", broker.host, broker.port)).or_default().push(partition.partition_index);
            }
        }
        self.leaderless = topic.partitions.len() - led.values().map(Vec::len).sum::<usize>();
        if led.is_empty() {
            bail!("no partition has a leader");
        }
        let mut earlier = std::mem::take(&mut self.leaders);
        for (address, partitions) in led {
            let connection = match earlier.remove(&address) {
                Some((connection, _)) => connection,
                None => Connection::open(&address, self.subscription).await?,
            };
            self.leaders.insert(address, (connection, partitions));
        }
        self.looked_at = Some(Instant::now());
        Ok(())
    }

    async fn bootstrap(&self, request: &MetadataRequest) -> anyhow::Result<MetadataResponse> {
        let mut outcome = Err(anyhow!("there is no broker"));
        for address in &self.subscription.brokers {
            outcome =
                async { Connection::open(address, self.subscription).await?.ask(request, METADATA_VERSION).await }
                    .await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

async fn earliest(connection: &mut Connection, name: &TopicName, partition: i32) -> anyhow::Result<i64> {
    let wanted = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(EARLIEST);
    let topic = ListOffsetsTopic::default().with_name(name.clone()).with_partitions(vec![wanted]);
    let request = ListOffsetsRequest::default().with_replica_id(NOT_A_REPLICA.into()).with_topics(vec![topic]);
    let answer = connection.ask(&request, LIST_OFFSETS_VERSION).await?;
    let found = answer.topics.first().and_then(|it| it.partitions.first()).context("the broker gave no offset")?;
    check(found.error_code).map(|()| found.offset)
}

async fn fetch_from(
    connection: &mut Connection,
    name: &TopicName,
    partitions: &[i32],
    offsets: &Offsets,
) -> anyhow::Result<Vec<PartitionData>> {
    let wanted = |it: &i32| {
        FetchPartition::default().with_partition(*it).with_fetch_offset(offsets[it]).with_partition_max_bytes(MAX_BYTES)
    };
    let topic = FetchTopic::default().with_topic(name.clone()).with_partitions(partitions.iter().map(wanted).collect());
    let request = FetchRequest::default()
        .with_isolation_level(READ_COMMITTED)
        .with_max_wait_ms(MAX_WAIT_MS)
        .with_min_bytes(1)
        .with_max_bytes(MAX_BYTES)
        .with_topics(vec![topic]);
    let answer = connection.ask(&request, FETCH_VERSION).await?;
    check(answer.error_code)?;
    tokio::time::sleep(Duration::from_millis(answer.throttle_time_ms.max(0) as u64)).await;
    Ok(answer.responses.into_iter().flat_map(|topic| topic.partitions).collect())
}
