//! Finds credentials in a source's URL.

/// Whether `url` has a login or a query. A token often stands in place of the user's name, except for SSH.
pub fn url_holds_credentials(url: &str) -> bool {
    let (scheme, rest) = url.split_once("://").unwrap_or(("ssh", url));
    // A password that is not escaped may hold a slash, and then the URL does not parse.
    let is_parsed = url::Url::parse(url).is_ok();
    let authority = if is_parsed { rest.split('/').next().unwrap_or_default() } else { rest };
    let is_ssh_user = |login: &str| scheme.ends_with("ssh") && !login.contains(':');
    rest.contains('?') || authority.rsplit_once('@').is_some_and(|(login, _)| !is_ssh_user(login))
}
