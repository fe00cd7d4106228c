//! Collections that have outgrown their packed encoding.

use super::{Cost, Model, OBJECT, POINTER, sds, sds8, size_class};

#[derive(Default)]
pub struct StreamShape {
    pub nodes: u64,
    pub groups: u64,
    pub consumers: u64,
    pub pending: u64,
    pub remembered_ids: u64,
}

impl Model {
    pub(crate) const ARRAY_SLICE_ITEMS: u64 = 4096;

    /// A list without the content of its nodes. Since 7.2, a small one is a single listpack.
    pub(crate) fn list(&self, nodes: u64, is_small: bool) -> Cost {
        if is_small && self.server.is_from(7, 2) {
            return Cost::default();
        }
        let header = if self.server.is_redis_from(8, 4) { 48 } else { 40 };
        Cost::exact(header + nodes * if self.server.is_from(7, 0) { 40 } else { 32 })
    }

    pub(crate) fn linked_list_item(&self, length: u64) -> Cost {
        Cost::exact(3 * POINTER + OBJECT) + self.text(length)
    }

    pub(crate) fn set(&self, members: u64) -> Cost {
        self.table(members, self.server.is_from(7, 2))
    }

    pub(crate) fn hash(&self, fields: u64) -> Cost {
        let ttl_index = if self.server.is_valkey_from(9, 0) { POINTER } else { 0 };
        self.table(fields, self.joined_fields) + Cost::exact(ttl_index)
    }

    #[inline]
    pub(crate) fn hash_field(&self, field: u64, value: u64, expires: bool) -> Cost {
        // Valkey keeps a time in the field and a pointer in an index; Redis links fields in place.
        let (ttl, index) = match (expires, self.bucket_tables) {
            (false, _) => (0, Cost::default()),
            (true, true) => (8, Cost::exact(POINTER)),
            (true, false) => (16, Cost { reported: 0, allocated: 3 }),
        };
        let name = ttl + if expires { sds8(field) } else { sds(field) };
        let cost = if !self.joined_fields {
            (if expires { Cost::rounded(name) } else { self.text(field) }) + self.text(value)
        } else if name + sds8(value) <= 128 {
            self.packed(name + sds8(value))
        } else {
            self.packed(ttl + POINTER + sds8(field)) + self.text(value)
        };
        cost + index
    }

    pub(crate) fn packed_field_ttls(&self) -> Cost {
        Cost::exact(24)
    }

    /// The table, and the skip list's header with its 32 levels.
    pub(crate) fn sorted_set(&self, members: u64) -> Cost {
        let header = if self.server.is_valkey_from(9, 1) {
            Cost::unrounded(528)
        } else {
            Cost::exact(if self.server.is_redis_from(8, 4) { 680 } else { 672 })
        };
        Cost::exact(2 * POINTER) + header + self.table(members, self.joined_members)
    }

    #[inline]
    pub(crate) fn sorted_set_member(&self, length: u64) -> Cost {
        let (node, apart) = match self.joined_members {
            true => (16 + u64::from(self.bucket_tables) + sds(length), Cost::default()),
            false => (24, self.text(length)),
        };
        // A node has one level of 16 bytes, and each further level with a chance of a quarter.
        let weighted: u64 = [(1, 192), (2, 48), (3, 12), (4, 3), (5, 1)]
            .iter()
            .map(|(levels, weight)| weight * size_class(node + 16 * levels))
            .sum();
        Cost::exact((weighted + 128) / 256) + apart
    }

    /// A stream without the content of its nodes. The shape of its radix trees depends on the
    /// ids, so their sizes are typical ones.
    pub(crate) fn stream(&self, shape: &StreamShape) -> Cost {
        let server = self.server;
        let measures_trees = server.is_redis_from(8, 4) || server.is_valkey_from(8, 1);
        let tree = |trees: u64, ids: u64, bytes_per_id: u64, guess_per_id: u64| {
            let allocated = trees * 32 + ids * bytes_per_id;
            // Older servers report a flat 244 bytes for each node of a tree.
            let guess = ids * guess_per_id + trees * 244;
            Cost { reported: if measures_trees { allocated } else { guess }, allocated }
        };
        let (header, group, pending) = match server {
            _ if server.is_redis_from(8, 6) => (160, 64, 180),
            _ if server.is_redis_from(8, 2) => (112, 48, 150),
            _ if server.is_from(7, 0) => (80, 40, 24),
            _ => (40, 32, 24),
        };
        let parts = shape.groups * group + shape.consumers * 40 + shape.pending * pending;
        let first = shape.nodes.min(1);
        Cost::exact(header + parts + shape.remembered_ids * 80)
            + tree(1, first, 48, 260)
            + tree(0, shape.nodes - first, 55, 600)
            + tree(shape.groups + shape.consumers, 2 * shape.pending, 28, 290)
    }

    /// An array without its slices. Their directory is flat up to 2,048 of them.
    pub(crate) fn array(&self, last_slice: u64) -> Cost {
        const FLAT: u64 = 2048;
        let slots = if last_slice < FLAT { (last_slice + 1).next_power_of_two() } else { 2 * FLAT };
        Cost::exact(80 + POINTER * slots)
    }

    pub(crate) fn array_slice(&self, items: u64) -> Cost {
        match items {
            0 => Cost::default(),
            1..=8 => Cost::rounded(32 + 10 * items.next_power_of_two().max(4)),
            _ => Cost::rounded(32 + POINTER * items.next_power_of_two()),
        }
    }
}
