//! Makes the cloud-init user data of a pool or a node.

use drover_proto::v1;

use super::tokens::UNLIMITED;
use crate::boot::user_data::{HEADER, HOUR, YEAR, check_server, cloud_config};
use crate::error::Error;
use crate::term::Coordinator;

impl Coordinator {
    pub async fn make_user_data(
        &self,
        actor: &str,
        request: v1::UserDataRequest,
    ) -> Result<v1::UserData, Error> {
        let server = request.server.unwrap_or_else(|| self.site.server.clone());
        check_server(&server)?;
        let ephemeral = self.fleet.read().await.pool_named(&request.pool)?.ephemeral;
        let proxy = self.fleet.read().await.open_proxy(&request.pool);
        let agents = self.site.agents.current().await?;
        let (ttl, uses) = if ephemeral { (YEAR, UNLIMITED) } else { (HOUR, 1) };
        let uses = request.uses.unwrap_or(uses);
        let token = v1::CreateTokenRequest {
            pool: request.pool,
            node: request.node,
            ttl_millis: request.ttl_millis.unwrap_or(ttl.as_secs() * 1000),
            uses,
            replace: false,
            limits: request.limits,
        };
        let created = self.create_token(actor, token).await?;
        let yaml =
            serde_saphyr::to_string(&cloud_config(&server, &created.token, None, agents, proxy))
                .map_err(|_| Error::Refused("the user data cannot be written as YAML".into()))?;
        Ok(v1::UserData {
            user_data: format!("{HEADER}{yaml}"),
            server,
            expires: created.expires,
            uses: Some(uses).filter(|uses| *uses != UNLIMITED),
        })
    }
}
