//! The requests for users, ACLs and quotas.

use std::collections::BTreeMap;

use cotenant_tenancy::Secret;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    DeleteAclsRequest, DescribeAclsRequest, DescribeClientQuotasRequest,
    DescribeUserScramCredentialsRequest,
};

use super::resource::{Acl, Client, Operation, Scope};
use crate::client::sasl::{MIN_ITERATIONS, Mechanism, random_text};
use crate::client::{Cluster, text};
use crate::error::check;
use crate::{Error, Result};

const ANY: i8 = 1;
const ALLOW: i8 = 3;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
/// A controller refuses a request that makes more than 10,000 metadata records.
const PER_REQUEST: usize = 1000;

/// A user gets both, so that it works whichever the listener offers. Their numbers in the
/// protocol are those of the enum.
pub(super) const MECHANISMS: [Mechanism; 2] = [Mechanism::ScramSha256, Mechanism::ScramSha512];

/// The ACLs that are of the form of ours.
pub(super) async fn acls(cluster: &Cluster) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(Some(text("*")))
        .with_operation(ANY)
        .with_permission_type(ALLOW);
    let response = cluster.call_admin(&request).await?;
    if response.error_code == ResponseError::SecurityDisabled.code() {
        return Err(Error::Settings(
            "the cluster has no authorizer, so nothing keeps tenants apart: turn one on, or use --no-acls".into(),
        ));
    }
    check(response.error_code, None, || "list ACLs".into())?;
    let all = response
        .resources
        .iter()
        .flat_map(|resource| resource.acls.iter().map(move |acl| (resource, acl)));
    let ours = all.filter_map(|(resource, acl)| {
        let scopes = [Scope::Topic, Scope::Group, Scope::TransactionalId];
        let operations = [Operation::Read, Operation::Write, Operation::DescribeConfigs];
        Some(Acl {
            user: acl.principal.strip_prefix("User:")?.into(),
            on: scopes.into_iter().find(|&scope| scope as i8 == resource.resource_type)?,
            name: resource.resource_name.to_string(),
            prefixed: resource.pattern_type == PREFIXED,
            operation: operations
                .into_iter()
                .find(|&operation| operation as i8 == acl.operation)?,
        })
    });
    Ok(ours.collect())
}

fn creation(acl: &Acl) -> AclCreation {
    AclCreation::default()
        .with_resource_type(acl.on as i8)
        .with_resource_name(text(&acl.name))
        .with_resource_pattern_type(if acl.prefixed { PREFIXED } else { LITERAL })
        .with_principal(format!("User:{}", acl.user).into())
        .with_host(text("*"))
        .with_operation(acl.operation as i8)
        .with_permission_type(ALLOW)
}

pub(super) async fn create_acls(cluster: &Cluster, acls: &[&Acl]) -> Result<()> {
    for some in acls.chunks(PER_REQUEST) {
        let request = CreateAclsRequest::default()
            .with_creations(some.iter().map(|acl| creation(acl)).collect());
        for result in cluster.call_admin(&request).await?.results {
            check(result.error_code, result.error_message.as_ref(), || "create an ACL".into())?;
        }
    }
    Ok(())
}

pub(super) async fn delete_acls(cluster: &Cluster, acls: &[&Acl]) -> Result<()> {
    for some in acls.chunks(PER_REQUEST) {
        let filters = some.iter().map(|acl| creation(acl)).map(|exactly| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(exactly.resource_type)
                .with_resource_name_filter(Some(exactly.resource_name))
                .with_pattern_type_filter(exactly.resource_pattern_type)
                .with_principal_filter(Some(exactly.principal))
                .with_host_filter(Some(exactly.host))
                .with_operation(exactly.operation)
                .with_permission_type(exactly.permission_type)
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        for result in cluster.call_admin(&request).await?.filter_results {
            check(result.error_code, result.error_message.as_ref(), || "delete an ACL".into())?;
        }
    }
    Ok(())
}

/// Every SCRAM user, and how many mechanisms it has a credential for.
pub(super) async fn users(cluster: &Cluster) -> Result<Vec<(String, usize)>> {
    let response = cluster
        .call_admin(&DescribeUserScramCredentialsRequest::default().with_users(None))
        .await?;
    check(response.error_code, None, || "list users".into())?;
    Ok(response
        .results
        .iter()
        .map(|user| (user.user.to_string(), user.credential_infos.len()))
        .collect())
}

/// Sets each user's password, or with `None` deletes the user.
pub(super) async fn set_users(cluster: &Cluster, users: &[(&str, Option<&Secret>)]) -> Result<()> {
    // One request may name a user only once.
    for (some, mechanism) in
        users.chunks(PER_REQUEST).flat_map(|some| MECHANISMS.map(|m| (some, m)))
    {
        let mut request = AlterUserScramCredentialsRequest::default();
        for (name, password) in some {
            let Some(password) = password else {
                let deletion = ScramCredentialDeletion::default().with_name(text(name));
                request.deletions.push(deletion.with_mechanism(mechanism as i8));
                continue;
            };
            let salt = random_text();
            let salted =
                mechanism.salted_password(password.expose(), salt.as_bytes(), MIN_ITERATIONS);
            request.upsertions.push(
                ScramCredentialUpsertion::default()
                    .with_name(text(name))
                    .with_mechanism(mechanism as i8)
                    .with_iterations(MIN_ITERATIONS as i32)
                    .with_salt(salt.into())
                    .with_salted_password(salted.into()),
            );
        }
        for result in cluster.call_admin(&request).await?.results {
            if result.error_code != ResponseError::ResourceNotFound.code() {
                check(result.error_code, result.error_message.as_ref(), || {
                    format!("set the user {}", result.user)
                })?;
            }
        }
    }
    Ok(())
}

/// The quotas of named users and client ids. Defaults and addresses are left out.
pub(super) async fn quotas(cluster: &Cluster) -> Result<Vec<(Client, BTreeMap<String, String>)>> {
    let response = cluster.call_admin(&DescribeClientQuotasRequest::default()).await?;
    check(response.error_code, None, || "list quotas".into())?;
    let quotas = response.entries.into_iter().flatten().filter_map(|entry| {
        let mut client = Client::default();
        for part in entry.entity {
            let name = Some(part.entity_name?.to_string());
            match part.entity_type.as_str() {
                "user" => client.user = name,
                "client-id" => client.client_id = name,
                _ => return None,
            }
        }
        Some((
            client,
            entry.values.iter().map(|v| (v.key.to_string(), v.value.to_string())).collect(),
        ))
    });
    Ok(quotas.collect())
}

/// Sets each limit, or with `None` removes it.
pub(super) async fn set_quotas(
    cluster: &Cluster,
    quotas: &[(&Client, &BTreeMap<String, Option<String>>)],
) -> Result<()> {
    for some in quotas.chunks(PER_REQUEST) {
        let entries = some.iter().map(|(client, limits)| {
            let entity =
                [("user", &client.user), ("client-id", &client.client_id)].map(|(kind, name)| {
                    let part = EntityData::default().with_entity_type(text(kind));
                    name.as_deref().map(|name| part.with_entity_name(Some(text(name))))
                });
            let operations = limits.iter().map(|(name, limit)| {
                let value = limit.as_ref().and_then(|limit| limit.parse().ok());
                OpData::default()
                    .with_key(text(name))
                    .with_remove(value.is_none())
                    .with_value(value.unwrap_or(0.0))
            });
            EntryData::default()
                .with_entity(entity.into_iter().flatten().collect())
                .with_ops(operations.collect())
        });
        let request = AlterClientQuotasRequest::default().with_entries(entries.collect());
        for result in cluster.call_admin(&request).await?.entries {
            check(result.error_code, result.error_message.as_ref(), || "set a quota".into())?;
        }
    }
    Ok(())
}
