//! The account databases: /etc/passwd, /etc/group and /etc/shadow, and each user's authorized keys.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use crate::disk::{self, Access};
use crate::failure::{Context, Result};
use crate::wire::Login;

pub(crate) const SHADOW_EXPIRY: usize = 7;

/// One file of rows, whose first field is a name.
pub(crate) struct Table {
    path: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn read(path: &'static str) -> Result<Self> {
        let row = |line: &str| line.split(':').map(str::to_owned).collect();
        Ok(Self { path, rows: disk::text(path)?.lines().map(row).collect() })
    }

    pub(crate) fn field(&self, name: &str, index: usize) -> Option<&str> {
        self.rows.iter().find(|row| row[0] == name)?.get(index).map(String::as_str)
    }

    /// Each name, with its user or group id.
    pub(crate) fn ids(&self) -> impl Iterator<Item = (&str, u32)> {
        self.rows.iter().filter_map(|row| Some((row[0].as_str(), row.get(2)?.parse().ok()?)))
    }

    pub(crate) fn id_of(&self, name: &str) -> Option<u32> {
        self.field(name, 2)?.parse().ok()
    }

    /// The name that goes with an id, or else the id.
    pub(crate) fn name_of(&self, id: u32) -> String {
        let found = self.ids().find(|(_, other)| *other == id);
        found.map_or_else(|| id.to_string(), |(name, _)| name.into())
    }

    /// Sets one field, making the row `width` fields wide first if it is absent or short.
    pub(crate) fn set(&mut self, name: &str, width: usize, index: usize, value: impl ToString) {
        let at = self.rows.iter().position(|row| row[0] == name).unwrap_or_else(|| {
            self.rows.push(vec![name.into()]);
            self.rows.len() - 1
        });
        let row = &mut self.rows[at];
        row.resize(row.len().max(width), String::new());
        row[index] = value.to_string();
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.rows.retain(|row| row[0] != name);
    }

    fn write(&self, usual_mode: u32) -> Result {
        let path = Path::new(self.path);
        let found = disk::inspect(path)?.filter(std::fs::Metadata::is_file);
        let access = found.as_ref().map_or(Access::root(usual_mode), Access::of);
        let text: String = self.rows.iter().map(|row| row.join(":") + "\n").collect();
        disk::ensure(path, text.as_bytes(), access).map(drop)
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) home: String,
    pub(crate) shell: String,
}

impl User {
    /// A row of /etc/passwd. Its last fields may be missing.
    fn of(row: &[String]) -> Option<Self> {
        let text = |index: usize, usual: &str| match row.get(index) {
            Some(text) if !text.is_empty() => text.clone(),
            _ => usual.to_owned(),
        };
        let id = |index: usize| row.get(index)?.parse().ok().filter(|id| *id != u32::MAX);
        let name = text(0, "");
        Some(Self { name, uid: id(2)?, gid: id(3)?, home: text(5, "/"), shell: text(6, "/bin/sh") })
    }

    fn unlisted(uid: u32) -> Self {
        let (name, home) = if uid == 0 { ("root".into(), "/root") } else { (uid.to_string(), "/") };
        Self { name, uid, gid: 0, home: home.into(), shell: "/bin/sh".into() }
    }
}

/// The id that `text` is, unless it is a name. To the kernel, the highest would mean "stay root".
fn number(text: &str) -> Result<Option<u32>> {
    let Ok(number) = text.parse::<i128>() else { return Ok(None) };
    let id = i32::try_from(number).ok().and_then(|id| u32::try_from(id).ok());
    id.context(format_args!("the id {text} is not between 0 and {}", i32::MAX)).map(Some)
}

pub(crate) struct Users {
    pub(crate) passwd: Table,
    pub(crate) group: Table,
    pub(crate) shadow: Table,
}

impl Users {
    pub(crate) fn read() -> Result<Self> {
        Ok(Self {
            passwd: Table::read("/etc/passwd")?,
            group: Table::read("/etc/group")?,
            shadow: Table::read("/etc/shadow")?,
        })
    }

    /// Writes the users last: an account exists once it is in /etc/passwd.
    pub(crate) fn write(&self) -> Result {
        self.group.write(0o644)?;
        self.shadow.write(0o600)?;
        self.passwd.write(0o644)
    }

    pub(crate) fn find(&self, name: &str) -> Option<User> {
        let field = |index| self.passwd.field(name, index);
        Some(User {
            name: name.into(),
            uid: field(2)?.parse().ok()?,
            gid: field(3)?.parse().ok()?,
            home: field(5)?.into(),
            shell: field(6)?.into(),
        })
    }

    /// The user and the groups that `USER` or `USER:GROUP` stands for, as under Docker. A number needs no row in
    /// the databases. No user means root, whatever has become of them, so that root can mend them.
    pub(crate) fn as_an_image_states(stated: &str) -> Result<(User, Vec<u32>)> {
        let (name, group) = stated.split_once(':').unwrap_or((stated, ""));
        let read = |path| match Table::read(path) {
            Err(_) if matches!(stated, "" | "0") => Ok(Table { path, rows: Vec::new() }),
            read => read,
        };
        let uid = if name.is_empty() { Some(0) } else { number(name)? };
        let passwd = read("/etc/passwd")?;
        let mut users = passwd.rows.iter().filter_map(|row| User::of(row));
        let found = users.find(|user| uid.map_or(user.name == name, |uid| user.uid == uid));
        let is_listed = found.is_some();
        let found = found.or(uid.map(User::unlisted));
        let mut user = found.context(format_args!("there is no user {name:?}"))?;
        let groups = read("/etc/group")?;
        let mut gids = BTreeSet::new();
        if !group.is_empty() {
            let found = number(group)?.or(groups.id_of(group));
            user.gid = found.context(format_args!("there is no group {group:?}"))?;
        } else if is_listed {
            let has_user = |members: &String| members.split(',').any(|it| it == user.name);
            let rows = groups.rows.iter().filter(|row| row.get(3).is_some_and(has_user));
            gids.extend(rows.filter_map(|row| row[2].parse::<u32>().ok()));
        }
        gids.insert(user.gid);
        Ok((user, gids.into_iter().collect()))
    }

    pub(crate) fn members(&self, group: &str) -> impl Iterator<Item = &str> {
        self.group.field(group, 3).unwrap_or_default().split(',').filter(|name| !name.is_empty())
    }

    pub(crate) fn groups_of(&self, user: &str) -> BTreeSet<String> {
        let groups = self.group.ids().map(|(group, _)| group);
        groups
            .filter(|group| self.members(group).any(|name| name == user))
            .map(Into::into)
            .collect()
    }

    /// Makes `user` a member of exactly `groups`, which exist.
    pub(crate) fn set_groups(&mut self, user: &str, groups: &BTreeSet<String>) {
        for group in self.groups_of(user).symmetric_difference(groups) {
            let mut members: Vec<&str> = self.members(group).filter(|name| *name != user).collect();
            if groups.contains(group) {
                members.push(user);
            }
            let members = members.join(",");
            self.group.set(group, 4, 3, members);
        }
    }

    pub(crate) fn login(&self, name: &str) -> Option<Login> {
        let user = self.find(name)?;
        let primary_group = self.group.name_of(user.gid);
        let mut groups = self.groups_of(name);
        groups.remove(&primary_group);
        let password = match self.passwd.field(name, 1)? {
            "x" => self.shadow.field(name, 1).unwrap_or("x"),
            unshadowed => unshadowed,
        };
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400;
        let expiry = self.shadow.field(name, SHADOW_EXPIRY).and_then(|day| day.parse().ok());
        Some(Login {
            uid: user.uid,
            primary_group,
            groups,
            keys: keys(&user.home),
            shell: user.shell,
            home: user.home,
            password: password.into(),
            expired: expiry.is_some_and(|day: u64| (1..=today).contains(&day)),
        })
    }
}

/// Stands for keys that cannot be read, so that they never pass for none.
const UNREADABLE: &str = "(unreadable)";

fn keys(home: &str) -> BTreeSet<String> {
    // The file is its user's to fill, and must not be able to swell a report beyond its bound.
    let text = disk::text(Path::new(home).join(".ssh/authorized_keys"));
    let text = text.ok().filter(|text| text.len() <= 256 * 1024).unwrap_or(UNREADABLE.into());
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}
