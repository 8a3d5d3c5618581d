<?php
// Loads WordPress in place of Debian's wp-config.php, which reads /etc.

define('ABSPATH', getenv('SITE_ROOT') . '/');
define('WP_HOME', getenv('SITE_URL'));
define('WP_SITEURL', WP_HOME);
define('DB_HOST', 'localhost:' . getenv('SITE_SOCKET'));
define('DB_NAME', 'blog');
define('DB_USER', 'blog');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('DISABLE_WP_CRON', true);
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('WP_DISABLE_FATAL_ERROR_HANDLER', true);
$table_prefix = 'wp_';
$_SERVER['HTTP_HOST'] ??= substr(WP_HOME, strlen('http://'));

require_once ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn() => new WP_Error('offline', 'This site is offline.'));
add_filter('pre_wp_mail', fn() => false);

require_once ABSPATH . 'wp-settings.php';
