<?php
// The wiki's local.php.

$conf['title'] = 'Field notes';
$conf['savedir'] = getenv('SITE_DATA');
$conf['tagline'] = file_get_contents($conf['savedir'] . '/tagline');
$conf['baseurl'] = getenv('SITE_URL');
$conf['basedir'] = '/';
$conf['sitemap'] = 1;
$conf['dnslookups'] = 0;

session_save_path($conf['savedir'] . '/tmp');
